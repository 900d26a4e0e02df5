// When things happened: a lane for each kind, and a bar for each slot of time. A bar leads to its rows.

const LANES = {
  steps: ["Changes", "info"],
  denials: ["Denials", "bad"],
  races: ["Races", "bad"],
  connections: ["Connections", "other"],
  mandates: ["Mandates", "good"],
  gaps: ["Gaps", "warn"],
  others: ["Others", "plain"],
};
const TICKS = 4;

/** `choose(lane, span)` is called for a bar. */
function timelineRows({ start, slot_length, slots, lanes, spanned }, choose) {
  function placed(node, slot) {
    node.style.left = `${(100 * slot) / slots}%`;
    node.style.width = `${100 / slots}%`;
    return node;
  }

  function track(lane) {
    const [title, tone] = LANES[lane];
    const tallest = Math.max(...lanes[lane].map(([, count]) => count));
    const bars = lanes[lane].map(([slot, count], index) => {
      const from = start + slot * slot_length;
      const bar = placed(button("bar", () => choose(lane, { from, to: from + slot_length })), slot);
      // By the root, so that one change still shows beside a thousand.
      bar.style.setProperty("--height", `${25 + 75 * Math.sqrt(count / tallest)}%`);
      const label = `${title}: ${number(count)} at ${exactClockText(from)}`;
      withAttributes(bar, { title: label, "aria-label": label, tabindex: index ? -1 : 0 });
      return named(`${lane} ${slot}`, bar);
    });
    const shades = lane === "gaps" ? spanned.map((slot) => placed(element("span.shade"), slot)) : [];
    const node = arrowKeys(element(`div.track.${tone}`, shades, bars), ".bar", "ArrowLeft", "ArrowRight");
    return [element("span.lane", title), node];
  }

  const length = slots * slot_length;
  const tickText = (tick) => (tick ? `+${durationText(Math.round((length * tick) / TICKS))}` : clockText(start));
  const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => element("span", element("span", tickText(tick))));
  const tracks = Object.keys(LANES).filter((lane) => lanes[lane]).flatMap(track);
  return tracks.length ? [...tracks, element("span"), element("div.axis", ticks)] : [];
}
