"""The records that come next to a window in one file's history. The index finds them, however far away they lie."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from broker.keeper.looking_back.actions import interval_of
from journal.entries import is_folder
from journal.paths import ancestors, below, join
from journal.records import Record
from journal.storage.archive import Archive, decode_record
from journal.storage.history import CHANGED, MOVED, READ, key_prefix

# How many renames and changes of mode a version is traced back through.
MAX_HOPS = 64
# How many records that read a file are taken on each side of a window.
MAX_READS = 16


class _Glance(NamedTuple):
    """What is kept of a record, so that a batch is not decoded again for each of its files."""

    seq: int
    interval: str | None
    # Where the bytes were before, for each path that it filled without writing them.
    came_from: dict[str, str]
    moves: list[tuple[str, str]]

    @classmethod
    def at(cls, record: Record) -> "_Glance":
        sources: dict[str, str] = {}
        for change in record.changes:
            keeps_bytes = change.op in ("rename", "chmod", "touch")
            sources[change.destination] = sources.get(change.path, change.path) if keeps_bytes else ""
        moves = [(change.path, change.to) for change in record.changes if change.to and is_folder(change.after)]
        return cls(record.seq, interval_of(record), {path: source for path, source in sources.items() if source}, moves)


class Nearby:
    """For one chain of `length` records. Paths are the chain's."""

    def __init__(self, length: int) -> None:
        self._last = length - 1
        self._glances: dict[int, _Glance] = {}
        self._was_moved: dict[str, bool] = {}
        # By a record's position: the paths that it is wanted for, and whether for more than tracing a version.
        self.wanted: dict[int, dict[str, bool]] = defaultdict(dict)

    def intervals(self) -> set[str]:
        return {interval for position in self.wanted if (interval := self._glances[position].interval)}

    def writer(self, archive: Archive, path: str, last: int) -> None:
        """Want what wrote the bytes that `path` held after record `last`, and what brought them there."""
        asked = path
        for _ in range(MAX_HOPS):
            keys = [(CHANGED, path), *((MOVED, folder) for folder in ancestors(path) if self._moved(archive, folder))]
            newest = (each for key in keys for each in self._find(archive, *key, 0, last, 1, back=True))
            if (position := max(newest, default=None)) is None:
                return
            glance, source = self._glance(archive, position), ""
            self._want(archive, position, path, is_drawn=path == asked)
            for old, new in reversed(glance.moves):
                if inner := below(new, source or path):
                    self._want(archive, position, new, is_drawn=False)
                    source = join(old, inner)
            path, last = glance.came_from.get(source or path, source), glance.seq - 1
            if not path:
                return

    def lies_in_moved_folder(self, archive: Archive, path: str) -> bool:
        return any(self._moved(archive, folder) for folder in ancestors(path))

    def line(self, archive: Archive, path: str, start: int, changes: int, *, back: bool) -> set[str]:
        """Want that many changes from record `start` on, or back from it, and the reads among them. Returns whose."""

        def find(kind: bytes, end: int, most: int) -> list[int]:
            return list(self._find(archive, kind, path, *((end, start) if back else (start, end)), most, back=back))

        end = 0 if back else self._last
        found = find(CHANGED, end, changes)
        found += find(READ, self._glance(archive, found[-1]).seq if len(found) == changes else end, MAX_READS)
        glances = [self._want(archive, position, path, is_drawn=True) for position in found]
        return {glance.interval for glance in glances if glance.interval}

    def _find(
        self, archive: Archive, kind: bytes, path: str, first: int, last: int, most: int, *, back: bool
    ) -> Iterator[int]:
        return islice(archive.positions(key_prefix(kind, path), first, min(last, self._last), newest_first=back), most)

    def _moved(self, archive: Archive, folder: str) -> bool:
        if folder not in self._was_moved:
            self._was_moved[folder] = any(self._find(archive, MOVED, folder, 0, self._last, 1, back=True))
        return self._was_moved[folder]

    def _glance(self, archive: Archive, position: int) -> _Glance:
        if position not in self._glances:
            self._glances[position] = _Glance.at(decode_record(archive.payload(position)))
        return self._glances[position]

    def _want(self, archive: Archive, position: int, path: str, *, is_drawn: bool) -> _Glance:
        paths = self.wanted[position]
        paths[path] = is_drawn or paths.get(path, False)
        return self._glance(archive, position)
