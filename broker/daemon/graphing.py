"""Which records a graph is drawn from. It reads windows and asks the index, and never walks a history."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from broker.daemon.company import Company, Member
from broker.keeper.looking_back.actions import actions_of, interval_of
from broker.keeper.looking_back.nearby import Nearby
from broker.keeper.looking_back.steps import Steps
from broker.protocol.graph import Action, Participant, Role
from journal.paths import ancestors, below, is_gits_own, join, split
from journal.records import Record
from journal.storage.archive import decode_record
from journal.storage.catalogue import Place

# Agents share a folder in order to meet there, so its files are followed through this many changes each way.
MAX_SHARED_CHANGES = 8
# How many records beyond the family's own windows are read to show the others whole.
MAX_FURTHER_RECORDS = 20_000


class _Spans:
    """Windows of one chain, joined where they touch."""

    def __init__(self, windows: Iterable[range]) -> None:
        self.spans: list[range] = []
        for window in sorted(filter(None, windows), key=lambda window: window.start):
            if self.spans and window.start <= self.spans[-1].stop:
                self.spans[-1] = range(self.spans[-1].start, max(window.stop, self.spans[-1].stop))
            else:
                self.spans.append(window)

    def without(self, window: range) -> list[range]:
        """The parts of `window` that lie in none."""
        parts, start = [], window.start
        first = bisect_right(self.spans, window.start, key=lambda span: span.stop)
        for span in self.spans[first : bisect_left(self.spans, window.stop, key=lambda span: span.start)]:
            parts.append(range(start, span.start))
            start = span.stop
        return list(filter(None, (*parts, range(start, window.stop))))

    def holds(self, record: int) -> bool:
        return not self.without(range(record, record + 1))


@dataclass(slots=True)
class _Use:
    """What the family did with one file in one span."""

    first: int
    is_new: bool
    is_shared: bool = False
    is_changed: bool = False


class Gathering:
    def __init__(self, company: Company) -> None:
        self._company = company
        self._own: dict[Place, _Spans] = defaultdict(lambda: _Spans(()))
        self._further: dict[Place, set[int]] = defaultdict(set)
        self._nearby: dict[Place, Nearby] = {}
        # The runs that are given whole, the intervals that have a claim to that, and every agent that was named.
        self._whole: dict[str, list[Member]] = {}
        self._alongside: dict[str, None] = {}
        self._named: dict[str, None] = {}

    def around(self, interval: str, last: int | None, since: str | None) -> Iterator[Action | Participant]:
        company = self._company
        self._whole = company.families([interval])
        roles: dict[str, Role] = dict.fromkeys(self._whole, "family")
        roles[company.members([interval])[0].agent] = "chosen"
        if last is not None or since:
            places = {Place(each.logged.workspace, each.logged.owner) for run in self._whole.values() for each in run}
            self._whole |= company.families([each for place in places for each in company.latest(place, last, since)])
        roles = {agent: roles.get(agent, "history") for agent in self._whole}
        yield from self._own_windows()
        yield from self._further_windows()
        yield from self._nearby_records()
        for agent, run in (self._whole | company.runs(self._named)).items():
            yield company.participant(run, roles.get(agent, "met"), is_whole=agent in self._whole)

    def _actions(self, record: Record, place: Place, steps: Steps) -> Iterator[Action]:
        if interval := interval_of(record):
            self._named[interval] = None
        for action in actions_of(record, place.path, steps.commitment):
            if action.rival:
                self._named[action.rival.agent] = None
            if action.op == "delegate" and action.to:
                self._named[action.to] = None
            yield action

    def _own_windows(self) -> Iterator[Action]:
        """All that anybody did on a chain while one of the family was open there."""
        by_chain = defaultdict(list)
        for run in self._whole.values():
            for member in run:
                by_chain[member.logged.place].append(member)
        for place, members in by_chain.items():
            self._own[place] = _Spans(member.window for member in members)
            leaves = {member.window.start: member.logged.number for member in members if member.window}
            for span in self._own[place].spans:
                uses: dict[str, _Use] = {}
                with self._company.chain(place).steps() as steps:
                    for record in steps.history.records(span.start, span.stop - 1):
                        interval = interval_of(record) or ""
                        self._alongside[interval] = None
                        for action in self._actions(record, place, steps):
                            if action.agent in self._whole and (action.outcome == "accepted" or action.rival):
                                _note(uses, action, is_shared=interval != action.agent)
                            yield action
                self._look_around(place, span, leaves[span.start], uses)

    def _look_around(self, own: Place, span: range, leaf: int, uses: dict[str, _Use]) -> None:
        """Who had these files before and after. A folder above or below may have had a chain of its own meanwhile."""
        by_folder, by_chain = defaultdict(list), defaultdict[Place, list[str]](list)
        for path in uses:
            by_folder[split(path)[0]].append(path)
        for folder, paths in by_folder.items():
            for place in (Place(above, own.owner) for above in (*ancestors(folder), folder) if above):
                if self._company.has_chain(place):
                    by_chain[place] += paths
        for place, paths in by_chain.items():
            chain = self._company.chain(place)
            start, stop = (span.start, span.stop) if place == own else [self._company.length_when(place, leaf)] * 2
            nearby = self._nearby.setdefault(place, Nearby(chain.length))
            with chain.steps() as steps:
                archive = steps.history.archive
                for path in paths:
                    use, inner = uses[path], below(place.path, path) or ""
                    if not use.is_new:
                        nearby.writer(archive, inner, start - 1)
                        if place == own and nearby.lies_in_moved_folder(archive, inner):
                            nearby.writer(archive, inner, use.first - 1)
                    if use.is_changed and use.is_shared:
                        for edge, back in ((start - 1, True), (stop, False)):
                            found = nearby.line(archive, inner, edge, MAX_SHARED_CHANGES, back=back)
                            self._alongside |= dict.fromkeys(sorted(found))
                    elif use.is_changed:
                        nearby.line(archive, inner, stop, 1, back=False)

    def _further_windows(self) -> Iterator[Action]:
        """The rest of what those did who were open at the same time, or met the family in a shared folder."""
        company, parts = self._company, defaultdict(list)
        for member in company.members(sorted(each for nearby in self._nearby.values() for each in nearby.intervals())):
            if self._own[member.logged.place].without(member.window) != [member.window]:
                self._alongside[member.commitment.interval] = None
        left = MAX_FURTHER_RECORDS
        for agent, run in company.runs(filter(None, self._alongside)).items():
            rest = [(m.logged.place, part) for m in run for part in self._own[m.logged.place].without(m.window)]
            if sum(len(part) for _, part in rest) > MAX_FURTHER_RECORDS:
                continue
            if (cost := sum(len(set(part) - self._further[place]) for place, part in rest)) <= left:
                self._whole[agent], left = run, left - cost
                for place, part in rest:
                    self._further[place].update(part)
                    parts[place].append(part)
        for place, windows in parts.items():
            with company.chain(place).steps() as steps:
                for span in _Spans(windows).spans:
                    for record in steps.history.records(span.start, span.stop - 1):
                        if self._is_of_whole(record, steps):
                            yield from self._actions(record, place, steps)

    def _is_of_whole(self, record: Record, steps: Steps) -> bool:
        interval = interval_of(record)
        return interval is None or steps.commitment(interval).whole_run[0] in self._whole

    def _nearby_records(self) -> Iterator[Action]:
        """Of each, only what it did to the files that led to it."""
        for place, nearby in self._nearby.items():
            with self._company.chain(place).steps() as steps:
                for position, inner in nearby.wanted.items():
                    record = decode_record(steps.history.archive.payload(position))
                    was_further = record.seq in self._further[place] and self._is_of_whole(record, steps)
                    if was_further or self._own[place].holds(record.seq):
                        continue
                    is_drawn = {join(place.path, path): value for path, value in inner.items()}
                    for action in self._actions(record, place, steps):
                        if action.path in is_drawn or action.to in is_drawn:
                            paths = filter(None, (action.path, action.to))
                            yield replace(action, traced=tuple(path for path in paths if not is_drawn.get(path)))


def _note(uses: dict[str, _Use], action: Action, *, is_shared: bool) -> None:
    """Every commit changes git's own files, so they would bring in every run there was."""
    for path in filter(None, (action.path, action.to)):
        if not action.is_folder and not is_gits_own(path):
            is_new = action.is_new and path == (action.to or action.path)
            use = uses.setdefault(path, _Use(action.record, is_new))
            use.is_shared |= is_shared
            use.is_changed |= action.op != "read"
