// One interval: its heading, cards and timeline, above a row of tabs.

// A panel has a `node`, `load()` and `show(what was loaded)`. A further view of an interval is one more entry here.
const TABS = {
  net: { title: "Net change", panel: (current) => changesPanel("net", current) },
  steps: { title: "Step by step", panel: (current) => changesPanel("steps", current) },
  graph: { title: "Graph", panel: graphPanel },
  denials: { title: "Denials", panel: (current) => eventsPanel("denials", current) },
  races: { title: "Races", panel: (current) => eventsPanel("races", current), hidesWhenEmpty: true },
  connections: { title: "Connections", panel: (current) => eventsPanel("connections", current) },
  mandates: { title: "Mandates", panel: (current) => eventsPanel("mandates", current), hidesWhenEmpty: true },
  gaps: { title: "Gaps", panel: (current) => eventsPanel("gaps", current) },
  others: { title: "Others", panel: (current) => eventsPanel("others", current), hidesWhenEmpty: true },
  evidence: { title: "Evidence", panel: evidencePanel },
};
const STATUS_PILLS = { open: "info", complete: "plain", incomplete: "bad" };

function headingOf({ name, status, id, opened, sealed }) {
  const took = sealed ? `, for ${durationText(Math.max(0, Date.parse(sealed) - Date.parse(opened)))}` : "";
  return [
    element("h1", element("bdi", name)),
    pill(STATUS_PILLS[status], status),
    element("span.when", element("code", id.slice(0, 12)), ` · ${dateText(opened)}${took}`),
  ];
}

/** `interval` is an entry of the listing. */
function intervalView(interval) {
  let overview = null;
  let overviewRevision = null;
  let tab = null;
  // By tab: the panel, and the revision that it shows.
  const panels = new Map();

  const heading = element("header.heading", headingOf(interval));
  const glance = element("div.cards");
  const timeline = withAttributes(element("section.timeline"), { "aria-label": "Timeline" });
  const tabs = arrowKeys(withAttributes(element("div.tabs"), { role: "tablist" }), ".tab", "ArrowLeft", "ArrowRight");
  const body = withAttributes(element("div.panel"), { role: "tabpanel" });

  function drawTabs() {
    const totals = overview?.totals ?? {};
    const offered = Object.entries(TABS).filter(([name, each]) => !each.hidesWhenEmpty || totals[name] || name === tab);
    const controls = offered.map(([name, { title }]) => {
      const count = name !== "steps" && totals[name] && element(`span.count.${LANES[name][1]}`, number(totals[name]));
      const control = named(name, button("tab", () => go(name), title, count));
      return withAttributes(control, { role: "tab", "aria-selected": name === tab, tabindex: name === tab ? 0 : -1 });
    });
    redraw(tabs, controls);
  }

  async function go(name, span) {
    history.replaceState(null, "", `#${interval.id}/${name}`);
    await open(name);
    if (span) panels.get(name).panel.narrow(span);
  }

  async function open(name) {
    if (!panels.has(name)) panels.set(name, { panel: TABS[name].panel(() => interval) });
    const entry = panels.get(name);
    const { revision } = interval;
    if (tab !== name) {
      tab = name;
      fill(body, remark("Loading…"));
      drawTabs();
    }
    try {
      if (entry.revision !== revision) entry.panel.show(await entry.panel.load());
      entry.revision = revision;
      if (tab === name && !entry.panel.node.isConnected) fill(body, entry.panel.node);
    } catch (error) {
      if (tab === name) fill(body, failure(error));
    }
  }

  function drawVerification() {
    if (!overview) return;
    fill(glance, cards(overview.summary, verificationOf(interval)));
    panels.get("evidence")?.panel.show(overview);
  }

  async function loadOverview() {
    const { revision } = interval;
    if (overviewRevision === revision) return;
    try {
      overview = await askAbout(interval, "overview");
    } catch (error) {
      return fill(glance, failure(error));
    }
    overviewRevision = revision;
    fill(heading, headingOf(overview.summary));
    redraw(timeline, timelineRows(overview.timeline, go));
    drawVerification();
    drawTabs();
  }

  return {
    id: interval.id,
    node: element("article", heading, glance, timeline, element("section.sheet", tabs, body)),
    drawVerification,
    /** Loads only what a new revision, or an earlier failure, calls for. */
    async update(latest, wantedTab) {
      interval = latest;
      await Promise.all([loadOverview(), open(Object.hasOwn(TABS, wantedTab) ? wantedTab : (tab ?? "net"))]);
    },
  };
}
