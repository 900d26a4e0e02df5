// A list that is filtered and shown a page at a time, so the document stays small however long the list is.

const PAGE_ROWS = 100;

/**
 * `kind` has `row(item, place, count)`, `text(item)` for the filter to search, and `empty`.
 * Items with a `fold` are left out until their group is asked for, or the filter is used.
 */
function pagedList(kind) {
  let items = [];
  let matching = [];
  let folds = new Map();
  let span = null;
  let page = 0;
  const unfolded = new Set();

  const filter = withAttributes(element("input.filter"), {
    type: "search",
    placeholder: "Filter  ( / )",
    "aria-label": "Filter",
  });
  const chips = element("div.chips");
  const pager = element("div.pager");
  const rows = arrowKeys(element("div.rows"), "summary", "ArrowUp", "ArrowDown");
  filter.addEventListener("input", () => select(0));

  function select(wantedPage) {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isInSpan = (item) => !span || (item.at >= span.from && (item.since ?? item.at) < span.to);
    const hasWords = (text) => words.every((word) => text.includes(word));
    const found = items.filter((item) => isInSpan(item) && (!words.length || hasWords(kind.text(item).toLowerCase())));
    folds = new Map();
    for (const { fold } of words.length ? [] : found) if (fold) folds.set(fold, (folds.get(fold) ?? 0) + 1);
    matching = found.filter(({ fold }) => !folds.has(fold) || unfolded.has(fold));
    drawChips();
    turnTo(wantedPage);
  }

  function foldChip([fold, count]) {
    const toggle = () => {
      if (!unfolded.delete(fold)) unfolded.add(fold);
      select(0);
    };
    const chip = button("chip", toggle, element("bdi", fold), element("span.count", number(count)));
    return withAttributes(named(fold, chip), { "aria-pressed": unfolded.has(fold) });
  }

  function drawChips() {
    const largest = [...folds].sort(([, one], [, other]) => other - one).slice(0, 8);
    const spanText = span && `${exactClockText(span.from)} to ${exactClockText(span.to)}  ✕`;
    redraw(
      chips,
      span && withAttributes(button("chip.span", () => narrow(null), spanText), { title: "Show all times" }),
      folds.size > 0 && element("span.faint", "Folded"),
      largest.map(foldChip),
      folds.size > largest.length && element("span.faint", `and ${folds.size - largest.length} more: use the filter`),
    );
  }

  function turnTo(wanted) {
    const last = Math.max(0, Math.ceil(matching.length / PAGE_ROWS) - 1);
    page = Math.min(wanted, last);
    const first = page * PAGE_ROWS;
    const shown = matching.slice(first, first + PAGE_ROWS);
    const turn = (label, sign, to) => {
      const control = named(label, button("turn", () => turnTo(to), sign));
      return withAttributes(control, { "aria-label": label, "aria-disabled": to === page });
    };
    const range = last ? `${number(first + 1)}–${number(first + shown.length)} of ` : "";
    redraw(
      pager,
      element("span.range", last ? range + number(matching.length) : `${matching.length} shown`),
      last > 0 && [turn("First page", "«", 0), turn("Previous page", "‹", Math.max(0, page - 1))],
      last > 0 && [turn("Next page", "›", Math.min(last, page + 1)), turn("Last page", "»", last)],
    );
    const nothing = folds.size ? "All of it is folded." : items.length ? "Nothing matches." : kind.empty;
    redraw(rows, shown.length ? shown.map((item, at) => kind.row(item, first + at, matching.length)) : remark(nothing));
  }

  function narrow(wanted) {
    span = wanted;
    select(0);
  }

  return {
    node: element("div", element("div.toolbar", filter, chips, pager), rows),
    narrow,
    show(latest) {
      items = latest;
      select(page);
    },
  };
}
