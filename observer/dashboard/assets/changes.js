// The net change and the steps: a row for each, whose diff is fetched when it is opened.

const STATUS_TONES = { added: "good", removed: "bad", changed: "info", renamed: "other" };
const LINES_AT_ONCE = 300;
// A short list opens its first diffs by itself.
const SHORT_LIST = 30;
const OPEN_AT_FIRST = 5;

function diffLine([kind, before, after, text]) {
  const numbers = [before, after].map((line) => element("span.number", line && String(line)));
  return element(`div.line.${kind}`, numbers, element("code", text));
}

function diffBody({ lines, note }) {
  const body = element("div.lines");
  const more = button("more", extend);
  function extend() {
    body.append(...lines.slice(body.childElementCount, body.childElementCount + LINES_AT_ONCE).map(diffLine));
    const left = lines.length - body.childElementCount;
    more.hidden = !left;
    fill(more, `Show more (${plural(left, "line")} left)`);
  }
  extend();
  return [body, more, note && remark(note)];
}

function lineCounts([added, removed]) {
  return [added && element("span.good", `+${number(added)}`), removed && element("span.bad", `−${number(removed)}`)];
}

function changeHeading(change, counts) {
  return [
    change.at && element("time.faint", exactClockText(change.at)),
    pill(STATUS_TONES[change.status], change.status),
    element(
      "span.subject",
      change.old_path && [pathText(change.old_path), arrow()],
      pathText(change.path),
      change.note && element("span.note", change.note),
    ),
    change.at && element("bdi.aside.author", `${change.program ?? ""} · record ${change.record}`),
    counts,
    element("span.aside.size", change.size !== undefined && sizeText(change.size)),
  ];
}

/** `view` is "net" or "steps". `current()` gives the interval as it was last listed. */
function changesPanel(view, current) {
  // The rows that somebody opened or closed, and those on the page, outlast a refresh with their diffs.
  const chosen = new Map();
  const drawn = new Map();

  function build(change, name, isOpen) {
    const counts = element("span.counts");
    if (!change.key) return element("div.change", element("div.row", ...changeHeading(change, counts)));
    const summary = named(name, element("summary.row", ...changeHeading(change, counts)));
    const body = element("div.diff");
    const row = element("details.change", summary, body);
    summary.addEventListener("click", () => chosen.set(name, !row.open));
    row.addEventListener("toggle", async () => {
      fill(body, row.open && remark("Loading…"));
      if (!row.open) return;
      try {
        const diff = await askAbout(current(), "diff", { view, key: change.key });
        fill(counts, lineCounts(diff.counts ?? []));
        fill(body, diffBody(diff));
      } catch (error) {
        fill(body, failure(error));
      }
    });
    row.open = isOpen;
    return row;
  }

  function row(change, place, count) {
    const name = JSON.stringify(change);
    const opensItself = view === "net" && count <= SHORT_LIST && place < OPEN_AT_FIRST;
    // One record can do the same thing twice, and an element can stand in only one place.
    const slot = `${place} ${name}`;
    const made = drawn.get(slot) ?? build(change, name, chosen.get(name) ?? opensItself);
    drawn.delete(slot);
    drawn.set(slot, made);
    if (drawn.size > PAGE_ROWS) drawn.delete(drawn.keys().next().value);
    return made;
  }

  const list = pagedList({
    row,
    text: (change) => [change.status, change.path, change.old_path, change.note, change.program].join(" "),
    empty: view === "net" ? "The tree ends as it began." : "No change was accepted.",
  });
  return { ...list, load: () => askAbout(current(), view) };
}
