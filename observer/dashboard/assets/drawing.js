// A graph in two columns. Edges between agents loop out to the left, and a resource lists its own in their order.

const EDGE_TONES = {
  read: "plain",
  write: "good",
  connect: "other",
  denied: "bad",
  delegation: "strong",
  "read-after-write": "info",
  conflict: "bad",
};
const MEETINGS = ["delegation", "read-after-write", "conflict"];
// In pixels.
const SIZES = { gap: 8, port: 22, resource: 30, noted: 46, agent: 46, loopPort: 10, lane: 13, loops: 190, spread: 84 };

const isTouch = (edge) => !MEETINGS.includes(edge.kind);
const edgeClasses = (edge) => `${EDGE_TONES[edge.kind]}.${edge.kind}`;
const timesText = (count) => (count > 1 ? ` ×${number(count)}` : "");
const edgeText = ({ place, text, count, resource = "" }) => `${place}. ${text}${timesText(count)} ${resource}`.trim();
const ordinal = (edge) => element("span.ordinal", String(edge.place));

function shape(kind, attributes, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

function positioned(node, pixels) {
  for (const [name, value] of Object.entries(pixels)) node.style[name] = `${value}px`;
  return node;
}

/** Boxes of these heights, one below the other. */
function stacked(heights, gap, top = 0) {
  return heights.map((height) => {
    top += height + gap;
    return { top: top - height - gap, height };
  });
}

const bottomOf = (boxes) => (boxes.length ? boxes.at(-1).top + boxes.at(-1).height : 0);

/** The height at which one of `all` meets its box. */
const portOf = ({ top, height }, all, one, step) => top + height / 2 + step * (all.indexOf(one) - (all.length - 1) / 2);

/** The edges between agents. Short loops get the inner lanes. */
function loopsOf(edges) {
  const loops = edges.filter((edge) => !isTouch(edge)).map((edge) => {
    const [low, high] = [edge.source, edge.target].sort((one, other) => one - other);
    return { ...edge, low, high };
  });
  const lanes = [];
  const weight = (loop) => (loop.kind === "delegation" ? -1 : loop.high - loop.low);
  // A parent's delegations branch from one trunk.
  const fits = (loop, other) => other.high < loop.low || loop.high < other.low || trunkOf(loop) === trunkOf(other);
  for (const loop of loops.sort((one, other) => weight(one) - weight(other))) {
    loop.lane = lanes.findIndex((lane) => lane.every((other) => fits(loop, other)));
    if (loop.lane < 0) loop.lane = lanes.push([]) - 1;
    lanes[loop.lane].push(loop);
  }
  return { loops, lanes: lanes.length };
}

const trunkOf = (loop) => (loop.kind === "delegation" ? `from ${loop.source}` : loop);
const loopEnd = (loop, agent) => (agent === loop.source ? trunkOf(loop) : loop);

/** The ends of loops at an agent, ordered so that loops nest and do not cross. */
function loopEndsAt(agent, loops) {
  const side = (loop) => (loop.low < agent ? -1 : 1);
  const own = loops.filter((loop) => loop.low === agent || loop.high === agent);
  own.sort((one, other) => side(one) - side(other) || side(one) * (other.lane - one.lane));
  return [...new Set(own.map((loop) => loopEnd(loop, agent)))];
}

function loopPath(right, left, from, to) {
  const down = Math.sign(to - from) * Math.min(8, Math.abs(to - from) / 2);
  const out = `M${right},${from} H${left + 8} Q${left},${from} ${left},${from + down}`;
  return `${out} V${to - down} Q${left},${to} ${left + 8},${to} H${right - 6}`;
}

/**
 * `bind(part, edge)` makes a part open that edge's records, and `point(part, edges)` makes it pick those out.
 * Only text is HTML, and only lines are SVG.
 */
function drawingOf({ agents, resources, edges }, bind, point) {
  const touches = resources.map((_, at) => edges.filter((edge) => isTouch(edge) && edge.target === at));
  const heightOf = ({ note }, at) => Math.max(note ? SIZES.noted : SIZES.resource, touches[at].length * SIZES.port + 6);
  const resourceBoxes = stacked(resources.map(heightOf), SIZES.gap);
  const { loops, lanes } = loopsOf(edges);
  const ends = agents.map((_, at) => loopEndsAt(at, loops));
  const heights = ends.map((own) => Math.max(SIZES.agent, (Math.min(own.length, 12) + 1) * SIZES.loopPort));
  const room = bottomOf(resourceBoxes) - bottomOf(stacked(heights, 0));
  const gap = Math.max(2 * SIZES.gap, Math.min(SIZES.spread, room / agents.length));
  const agentBoxes = stacked(heights, gap, Math.max(0, Math.min(gap, room / agents.length) / 2));
  const height = Math.max(bottomOf(agentBoxes), bottomOf(resourceBoxes));

  function line(edge, d, ...more) {
    const hint = shape("title", {}, edgeText(edge));
    const parts = [hint, shape("path.reach", { d }), shape("path.stroke", { d }), ...more];
    const isFaint = isTouch(edge) && resources[edge.target].kind === "fold";
    return bind(shape(`g.edge.${edgeClasses(edge)}${isFaint ? ".to-fold" : ""}`, {}, ...parts), edge);
  }

  const width = Math.min(SIZES.loops, lanes && 16 + lanes * SIZES.lane);
  const loopLines = loops.map((loop) => {
    const [from, to] = [loop.source, loop.target].map((at) =>
      portOf(agentBoxes[at], ends[at], loopEnd(loop, at), heights[at] / (ends[at].length + 1)),
    );
    const left = width - 20 - (loop.lane * (width - 16)) / lanes;
    const head = shape("path.head", { d: `M${width},${to} l-7,-3.5 v7 z` });
    return line(loop, loopPath(width, left, from, from === to ? to + 8 : to), head);
  });

  const leaving = agents.map((_, at) => touches.flat().filter((edge) => edge.source === at));
  const arrival = (edge) => portOf(resourceBoxes[edge.target], touches[edge.target], edge, SIZES.port);
  const touchLines = touches.flat().map((edge) => {
    const [box, all] = [agentBoxes[edge.source], leaving[edge.source]];
    const [from, to] = [portOf(box, all, edge, Math.min(5, (box.height - 16) / all.length)), arrival(edge)];
    return line(edge, `M0,${from} C50,${from} 50,${to} 100,${to}`);
  });
  const handles = touches.flat().map((edge) => {
    const words = [element("bdi", agents[edge.source].label), element("span", edge.kind + timesText(edge.count))];
    const handle = element(`button.handle.${edgeClasses(edge)}`, ordinal(edge), words);
    withAttributes(handle, { "aria-label": edgeText(edge) });
    return positioned(bind(named(edge.key, handle), edge), { top: arrival(edge) - 10 });
  });

  function box(kind, { label, note }, title, place, own) {
    const made = element(`div.node.${kind}`, title, note && element("bdi.faint", note));
    return point(positioned(withAttributes(made, { title: [label, note].join("\n").trim() }), place), own);
  }

  const agentNodes = agents.map((agent, at) => {
    const own = edges.filter((edge) => edge.source === at || (!isTouch(edge) && edge.target === at));
    return box(`agent.${agent.kind}`, agent, element("bdi.name", agent.label), agentBoxes[at], own);
  });
  const resourceNodes = resources.map((resource, at) => {
    const kind = `resource.${resource.kind}${resource.is_shared ? ".shared" : ""}`;
    const title = resource.kind === "fold" ? element("bdi.path", resource.label) : pathText(resource.label);
    return box(kind, resource, title, resourceBoxes[at], touches[at]);
  });
  const stretched = { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", height, "aria-hidden": true };
  const isCrowded = lanes * SIZES.lane > SIZES.loops;
  const columns = [
    shape(isCrowded ? "svg.loops.crowded" : "svg.loops", { width, height, "aria-hidden": true }, ...loopLines),
    element("div.column", agentNodes),
    shape("svg.touches", stretched, ...touchLines),
    arrowKeys(element("div.column.handles", handles), ".handle", "ArrowUp", "ArrowDown"),
    element("div.column", resourceNodes),
  ];
  return element("div.drawing", columns);
}
