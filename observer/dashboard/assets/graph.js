// The graph's tab: how much it accounts for, the drawing, how agents met, what it cannot see, and an edge's records.

function legendOf(edges) {
  const kinds = Object.keys(EDGE_TONES).filter((kind) => edges.some((edge) => edge.kind === kind));
  return kinds.map((kind) => {
    const sample = shape("path.stroke", { d: "M0,4 H22" });
    return element("span", shape(`svg.${edgeClasses({ kind })}`, { width: 22, height: 8 }, sample), kind);
  });
}

function attributionOf({ attribution, fraction, unseen }) {
  const share = element("span");
  share.style.width = `${100 * (fraction ?? 0)}%`;
  const text = `${attribution}. It cannot see ${plural(unseen.length, "channel")}, listed below.`;
  return element("p.attribution", element("span.meter", share), text);
}

function edgeWords(edge) {
  const { kind, text, count, resource } = edge;
  const where = resource && element("bdi.path.detail", resource);
  const what = element("span.subject", element("bdi", text), timesText(count), where);
  return [ordinal(edge), pill(EDGE_TONES[kind], kind), what];
}

function graphPanel(current) {
  // Others go on after an interval is sealed, so its own revision says too little. Each load makes a new one.
  let asked = null;
  let parts = [];
  let opened = [];

  const sheet = element("div");
  const drawer = withAttributes(element("section.drawer"), { "aria-label": "Records of the edge", hidden: "" });
  const node = element("div.graph", sheet, drawer);
  node.addEventListener("keydown", (event) => event.key === "Escape" && close());

  function mark(name, edges) {
    const keys = new Set(edges.map((edge) => edge.key));
    node.classList.toggle(`has-${name}`, keys.size > 0);
    for (const [part, own] of parts) part.classList.toggle(name, own.some((edge) => keys.has(edge.key)));
  }

  function point(part, edges) {
    parts.push([part, edges]);
    for (const name of ["mouseenter", "focus"]) part.addEventListener(name, () => mark("pointed", edges));
    for (const name of ["mouseleave", "blur"]) part.addEventListener(name, () => mark("pointed", []));
    return part;
  }

  function bind(part, edge) {
    part.addEventListener("click", () => open(edge));
    return point(part, [edge]);
  }

  function close() {
    drawer.hidden = true;
    for (const { key } of opened) sheet.querySelector(`[data-name="${key}"]`)?.focus();
    mark("opened", (opened = []));
  }

  async function open(edge) {
    mark("opened", (opened = [edge]));
    const heading = element(
      `header.${EDGE_TONES[edge.kind]}`,
      edgeWords(edge),
      withAttributes(button("turn", close, "✕"), { "aria-label": "Close" }),
    );
    const body = element("div", remark("Loading…"));
    fill(drawer, withAttributes(heading, { tabindex: -1 }), body);
    drawer.hidden = false;
    heading.focus({ preventScroll: true });
    try {
      const { events, left_out } = await askAbout(asked, "edge", { key: edge.key });
      const list = pagedList({ row: (event) => eventRow("edge", event), text: eventText, empty: "No record." });
      const cut = `${plural(left_out, "row")} left out in the middle: see \`observer graph --json\`.`;
      list.show(events);
      fill(body, left_out > 0 && remark(cut), list.node);
    } catch (error) {
      fill(body, failure(error));
    }
  }

  const meetingRow = (edge) =>
    bind(named(edge.key, element(`button.row.${EDGE_TONES[edge.kind]}`, edgeWords(edge))), edge);

  function load() {
    const { id, revision } = current();
    asked = { id, revision: `${revision}-${Date.now()}` };
    return askAbout(asked, "graph");
  }

  function show(graph) {
    const edges = graph.edges.map((edge, at) => ({ ...edge, place: at + 1 }));
    const reload = () => load().then(show, (error) => sheet.prepend(failure(error)));
    parts = [];
    const meetings = edges.filter((edge) => !isTouch(edge)).map(meetingRow);
    const list = arrowKeys(element("div.meetings", meetings), ".row", "ArrowUp", "ArrowDown");
    redraw(
      sheet,
      element("div.toolbar", attributionOf(graph), !embedded && named("reload", button("reload", reload, "Reload"))),
      element("div.legend", legendOf(edges), edges.length > 0 && element("span", "Numbers give the order.")),
      element("div.canvas", drawingOf({ ...graph, edges }, bind, point)),
      element(
        "div.evidence",
        element("section", element("h2", "How they met"), list, !meetings.length && element("p.faint", "None seen.")),
        claimList("Cannot see", "warn", graph.unseen),
      ),
    );
    // The keyboard enters each group once, and the arrow keys move within it.
    for (const group of sheet.querySelectorAll(".handles, .meetings")) {
      for (const control of group.children) control.tabIndex = control.previousSibling ? -1 : 0;
    }
    mark("pointed", []);
    mark("opened", opened);
  }

  return { node, load, show };
}
