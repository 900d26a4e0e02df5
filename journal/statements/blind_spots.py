"""An interval's gaps in the three shapes that Observed Effect has for them: paths, spans, or not established."""

from collections.abc import Iterable

from msgspec import UNSET

from journal.canonical import in_seconds
from journal.coverage import coverage_of
from journal.intervals import MAX_EXAMPLES
from journal.records import Gap, GapReason
from journal.statements.effect import Coverage, Span
from journal.statements.ticks import tick_after, tick_before
from journal.statements.window import Window

# The paths of such a gap are all that it concerns. Any other is placed by its span, or not at all.
_PLACED_BY_PATH: frozenset[GapReason] = frozenset(
    {"outside-change", "outside-touch", "git-index-refresh", "conflict", "mount", "unobserved"}
)


class BlindSpots:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._paths = set(window.scratch)
        self._spans: list[tuple[str, str]] = []
        self._unplaced: dict[str, None] = {}
        if not coverage_of(window.commitment, window.seal.tally).is_brokers_own_count:
            self._unplaced["the client could go around the broker"] = None

    def add_paths(self, paths: Iterable[str]) -> None:
        self._paths.update(paths)

    def add_gap(self, gap: Gap, time: str) -> None:
        self.add_paths(map(self._window.absolute, gap.paths))
        if len(gap.paths) >= MAX_EXAMPLES:
            # A list of this length may have been cut.
            self._paths.add(self._window.scope)
        if gap.since:
            self._spans.append((min(gap.since, time), max(gap.since, time)))
        elif gap.reason not in _PLACED_BY_PATH or not (gap.paths or gap.changes):
            self._unplaced[f"the interval has a gap: {gap.reason}"] = None

    def coverage(self, opened: str, sealed: str) -> Coverage:
        """`opened` and `sealed` are ticks."""
        if self._unplaced:
            return Coverage(False, [], not_established="; ".join(self._unplaced))
        spans = [Span(in_seconds(start), in_seconds(end)) for start, end in self._whole_spans(opened, sealed)]
        return Coverage(not self._paths and not spans, sorted(self._paths), unobserved_intervals=spans or UNSET)

    def _whole_spans(self, opened: str, sealed: str) -> list[tuple[str, str]]:
        """Rounded outwards and joined. One beyond either tick counts for the nearest second, so none is lost."""
        spans: list[tuple[str, str]] = []
        for since, until in sorted(self._spans):
            start = min(max(tick_before(since), opened), tick_after(sealed, -1))
            end = max(min(tick_after(until), sealed), tick_after(opened))
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans
