// Denials, races, connections, delegates and grants, gaps, and what others did meanwhile.

const OUTCOME_TONES = { accepted: "good", allowed: "good", issued: "good", denied: "bad", refused: "bad" };

const NO_EVENTS = {
  denials: "No request was denied.",
  races: "No change met a newer version than its agent had read.",
  mandates: "No delegate was started, and no grant was issued or revoked.",
  connections: "No connection was recorded.",
  gaps: "No gap was recorded.",
  others: "No other interval asked for anything meanwhile.",
};

/** A delegate or a grant is named by its id, and has no path. */
function subjectOf({ op, path, to, detail }) {
  const id = to && element("code.faint", ` ${to.slice(0, 12)}`);
  if (op === "delegate") return [element("bdi.path", to ? detail : path), id];
  if (op === "grant" || op === "revoke") return [id];
  return [pathText(path), ...(to ? [arrow(), pathText(to)] : [])];
}

const eventText = ({ outcome, op, path, to, reason, detail, agent }) =>
  [outcome, op, path, to, reason, detail, agent].join(" ");

/** `lane` is "edge" for the records of a graph's edge. */
function eventRow(lane, event) {
  const isGap = ["gap", "outside"].includes(event.outcome);
  const isLoss = event.makes_incomplete || lane === "races";
  const tone = isLoss ? "bad" : (OUTCOME_TONES[event.outcome] ?? "warn");
  const detail = !(event.op === "delegate" && event.to) && event.detail;
  const span = event.since && `from ${dateText(event.since)}, for ${durationText(event.at - event.since)}`;
  const explanation = [span, detail, event.makes_incomplete && "This makes the interval incomplete."];
  return element(
    "div.row.event",
    element("time.faint", exactClockText(event.at)),
    pill(tone, isGap ? event.reason : event.outcome),
    element(
      "span.subject",
      ["others", "mandates", "edge"].includes(lane) && element("bdi.who", event.agent),
      !["gap", "connect"].includes(event.op) && element("span.operation", event.op === "revoke" ? "grant" : event.op),
      subjectOf(event),
      !isGap && event.reason && element("span.note", event.reason),
      explanation.filter(Boolean).map((text) => element("bdi.detail", text)),
    ),
    event.sha256 && withAttributes(element("code.aside", event.sha256.slice(0, 12)), { title: event.sha256 }),
    element("span.aside", `record ${event.record}`),
  );
}

function eventsPanel(lane, current) {
  const list = pagedList({
    row: (event) => eventRow(lane, event),
    text: eventText,
    empty: NO_EVENTS[lane],
  });
  return { ...list, load: () => askAbout(current(), "events", { lane }) };
}
