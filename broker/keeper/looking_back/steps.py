"""From records to what they did to each path. Paths here are the chain's."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import NamedTuple

from broker.protocol.review import Step
from journal.entries import Change, Entry, is_folder
from journal.intervals import Commitment
from journal.paths import ancestors, below, is_within
from journal.records import OUTSIDE, Record, Request
from journal.storage.archive import commitment_in, seal_in
from journal.storage.frames import Kind
from journal.storage.history import CHANGED, ENTERED, LAST, MOVED, History
from journal.tree.tree import Tree


class Window(NamedTuple):
    """The accepted changes of `interval` among these records, or with None those of every interval."""

    interval: str | None
    first: int
    last: int

    def holds(self, step: Step) -> bool:
        return step.interval is not None and self.interval in (None, step.interval)


class Steps:
    def __init__(self, history: History) -> None:
        self.history = history
        self.commitment = cache(self._commitment)

    def _commitment(self, interval: str) -> Commitment:
        signed = self.history.archive.signed(Kind.COMMITMENT, interval)
        assert signed
        return commitment_in(signed)

    def window(self, interval: str) -> Window:
        seal = self.history.archive.signed(Kind.SEAL, interval)
        return Window(
            interval, self.commitment(interval).chain.length, seal_in(seal).chain.length - 1 if seal else LAST
        )

    def of_record(self, record: Record, paths: Sequence[str] = ("",)) -> Iterator[Step]:
        """Those at or below `paths`."""
        request = record.event if isinstance(record.event, Request) else None
        who = (
            (request.interval, self.commitment(request.interval).authority.name, request.peer)
            if request
            else (None, OUTSIDE, None)
        )
        # Only a tree knows what a folder carried.
        tree = (
            self.history.tree_before(record.seq) if any(c.to and is_folder(c.after) for c in record.changes) else None
        )
        for change in record.changes:
            for path, before, after, source, target in _effects(change, tree, paths):
                if before != after or source:
                    yield Step(record.seq, record.time, path, before, after, source, target, *who)
            tree = tree and tree.apply(change)

    def of_path(self, path: str, first: int = 0, last: int = LAST, *, newest_first: bool = False) -> Iterator[Step]:
        """By anybody, and found by the index."""
        places = [(CHANGED, path), *((MOVED, folder) for folder in (*ancestors(path), path))]
        found = (self.history.naming(kind, place, first, last, newest_first=newest_first) for kind, place in places)
        for _, same in groupby(heapq.merge(*found, key=lambda r: r.seq, reverse=newest_first), lambda r: r.seq):
            steps = [step for step in self.of_record(next(same), [path]) if step.path == path]
            yield from reversed(steps) if newest_first else steps

    def selected(self, windows: Sequence[Window], paths: Sequence[str]) -> Iterator[Step]:
        """In order."""
        return heapq.merge(*(self._in_window(window, paths) for window in windows), key=lambda step: step.record)

    def _in_window(self, window: Window, paths: Sequence[str]) -> Iterator[Step]:
        if (found := self._by_index(window, paths)) is not None:
            yield from found
            return
        for record in self.history.records(window.first, window.last):
            if isinstance(record.event, Request) and window.interval in (None, record.event.interval):
                yield from self.of_record(record, paths)

    def _by_index(self, window: Window, paths: Sequence[str]) -> list[Step] | None:
        """None if a path may have been a folder: the index knows only whether anything changed below one."""
        if len(paths) > _MAX_LOOKED_UP or "" in paths:
            return None
        found = [list(self.of_path(path, window.first, window.last)) for path in dict.fromkeys(paths)]
        steps = sorted((step for each in found for step in each), key=lambda step: step.record)
        if window.interval:
            inside = (each for path in paths for each in self.history.naming(ENTERED, path, window.first, window.last))
            if not steps and next(inside, None) is None:
                return []
            began = self.history.tree_at(self.commitment(window.interval).before_root)
            entries = [began.entry(path) for path in paths]
        elif all(found):
            entries = []
        else:
            return None
        entries += (entry for step in steps for entry in (step.before, step.after))
        return None if any(map(is_folder, entries)) else [step for step in steps if window.holds(step)]


_MAX_LOOKED_UP = 100
_Effect = tuple[str, Entry | None, Entry | None, str, str]


def _effects(change: Change, tree: Tree | None, paths: Sequence[str]) -> Iterator[_Effect]:
    if not change.to:
        if is_within(change.path, paths):
            yield change.path, change.before, change.after, "", ""
        return
    carried: list[tuple[str, Entry | None]] = [("", change.after)]
    if tree and is_folder(change.after):
        carried += ((path[len(change.path) :], entry) for path, entry in _carried(tree, change, paths))
    for inner, entry in carried:
        old, new = change.path + inner, change.to + inner
        if is_within(old, paths):
            yield old, entry, None, "", new
        if is_within(new, paths):
            yield new, None if inner else change.before, entry, old, ""


def _carried(tree: Tree, change: Change, paths: Sequence[str]) -> Iterable[tuple[str, Entry]]:
    """Without walking all of a large folder for the sake of one file."""
    if any(is_within(end, paths) for end in change.paths):
        return tree.walk(change.path)
    wanted = {f"{change.path}/{inner}" for end in change.paths for path in paths if (inner := below(end, path))}
    found = {path: entry for path in sorted(wanted) if (entry := tree.entry(path))}
    return (found | {inner: entry for path in found for inner, entry in tree.walk(path)}).items()


@dataclass(slots=True)
class Course:
    """One path under a selection. It has another turn wherever somebody else came between."""

    turns: list[tuple[Entry | None, Entry | None]] = field(default_factory=list)
    records: list[int] = field(default_factory=list)
    origin: str = ""

    @property
    def before(self) -> Entry | None:
        return self.turns[0][0]

    @property
    def after(self) -> Entry | None:
        return self.turns[-1][1]


def courses_of(steps: Iterable[Step]) -> dict[str, Course]:
    """Without the paths that end as they began."""
    courses: dict[str, Course] = {}
    in_flight: dict[str, str] = {}
    for step in steps:
        if (course := courses.get(step.path)) is None:
            course = courses[step.path] = Course(origin=step.path if step.before else "")
        if course.turns and course.after == step.before:
            course.turns[-1] = course.turns[-1][0], step.after
        else:
            course.turns.append((step.before, step.after))
        course.records.append(step.record)
        if step.target:
            in_flight[step.target] = course.origin
        # A draft that is renamed over a file is that file's next version.
        course.origin = (in_flight.pop(step.path, "") if step.source else "") or (course.origin if step.after else "")
    for course in courses.values():
        course.turns = [turn for turn in course.turns if turn[0] != turn[1]]
    return {path: course for path, course in courses.items() if course.turns}
