// Denials, connections, gaps, and what others did meanwhile.

const OUTCOME_TONES = { accepted: "good", allowed: "good", denied: "bad", refused: "bad" };

const NO_EVENTS = {
  denials: "No request was denied.",
  connections: "No connection was recorded.",
  gaps: "No gap was recorded.",
  others: "No other interval asked for anything meanwhile.",
};

function eventRow(lane, event) {
  const isGap = lane === "gaps";
  const tone = event.makes_incomplete ? "bad" : (OUTCOME_TONES[event.outcome] ?? "warn");
  const span = event.since && `from ${dateText(event.since)}, for ${durationText(event.at - event.since)}`;
  const explanation = [span, event.detail, event.makes_incomplete && "This makes the interval incomplete."];
  return element(
    "div.row.event",
    element("time.faint", exactClockText(event.at)),
    pill(tone, isGap ? event.reason : event.outcome),
    element(
      "span.subject",
      lane === "others" && element("bdi.who", event.agent),
      !["gap", "connect"].includes(event.op) && element("span.operation", event.op),
      pathText(event.path),
      event.to && [arrow(), pathText(event.to)],
      !isGap && event.reason && element("span.note", event.reason),
      explanation.filter(Boolean).map((text) => element("bdi.detail", text)),
    ),
    element("span.aside", `record ${event.record}`),
  );
}

function eventsPanel(lane, current) {
  const list = pagedList({
    row: (event) => eventRow(lane, event),
    text: (event) => [event.outcome, event.op, event.path, event.to, event.reason, event.detail, event.agent].join(" "),
    empty: NO_EVENTS[lane],
  });
  return { ...list, load: () => askAbout(current(), "events", { lane }) };
}
