// The workspace's intervals, newest first.

const unbroken = (text) => text.replace(" ", "\u00a0");

function intervalLink(interval, isCurrent) {
  const [tone, state] = VERIFICATION_STATES[verificationOf(interval).state];
  const [verdictTone, verdict] = VERDICTS[interval.verdict];
  const counts = [
    `${number(interval.accepted)} accepted`,
    interval.refused && `${number(interval.refused)} refused`,
    interval.gaps && plural(interval.gaps, "gap"),
  ];
  const opened = new Date(interval.opened);
  const isToday = opened.toDateString() === new Date().toDateString();
  const when = isToday ? clockText(opened) : opened.toLocaleDateString(undefined, { dateStyle: "medium" });
  const link = element(
    "a.interval",
    element("span.top", element("bdi.name", interval.name), element("time.faint", when)),
    element("span.faint", counts.filter(Boolean).map(unbroken).join(" · ")),
    element("span.states", element(`span.state.${tone}`, state), element(`span.state.${verdictTone}`, verdict)),
  );
  return withAttributes(named(interval.id, link), { href: `#${interval.id}`, "aria-current": isCurrent });
}

function brand(workspace) {
  const name = element("bdi.workspace", workspace.split("/").pop() || "/");
  name.title = workspace;
  return element("div.brand", element("span.mark"), element("strong", "Observer"), name);
}

function sidebarRows({ workspace, intervals, has_more }, currentId, showOlder) {
  return [
    brand(workspace),
    ...intervals.map((interval) => intervalLink(interval, interval.id === currentId)),
    has_more && named("older", button("more", showOlder, "Show older")),
  ];
}
