"""What a workspace's store holds, when each content was last needed, and which are to go."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple, get_args

from msgspec import msgpack

from journal import clock
from journal.bundle import contents_named
from journal.records import Record, Request
from journal.storage.archive import CONTENTS, DIGEST_BYTES, Archive, Dropped, DropReason, decode_record
from journal.storage.deltas import Delta
from journal.storage.frames import CONTENT_KINDS, START, Kind, segment_of

_FRAMES_PER_PAUSE = 1000
_MAX_UNWRITTEN = 20_000
# `stored_bytes` is NULL for a content that is only named. `reading` numbers the call of `read` that first found it.
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;
CREATE TABLE contents (
    sha256 TEXT PRIMARY KEY, stored_bytes INTEGER, time TEXT, record INTEGER, path TEXT DEFAULT '',
    position INTEGER, base TEXT DEFAULT '', size INTEGER DEFAULT 0, reason TEXT, reading INTEGER
) WITHOUT ROWID;
CREATE INDEX deltas ON contents (base) WHERE base != '';
CREATE VIEW held AS SELECT * FROM contents WHERE stored_bytes IS NOT NULL;
"""
_STORE = """
INSERT INTO contents (sha256, stored_bytes, time, record, position, base, size, reading) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (sha256) DO UPDATE SET
    stored_bytes = excluded.stored_bytes, reading = coalesce(reading, excluded.reading),
    position = coalesce(excluded.position, position), size = max(size, excluded.size),
    base = CASE WHEN excluded.position IS NULL THEN base ELSE excluded.base END
"""
_NAME = """
INSERT INTO contents (sha256, time, record, path) VALUES (?, ?, ?, ?)
ON CONFLICT (sha256) DO UPDATE SET time = excluded.time, record = excluded.record, path = excluded.path
"""
_DOOM_EXPIRED = "UPDATE contents SET reason = 'retention' WHERE record < ? AND time < ?"
_DOOM_OLDEST = """
UPDATE contents SET reason = 'quota' WHERE sha256 IN (SELECT sha256 FROM (
    SELECT sha256, sum(stored_bytes) OVER (ORDER BY time, record ROWS UNBOUNDED PRECEDING) - stored_bytes AS older
    FROM held WHERE reason IS NULL AND record < ?
) WHERE older < ?)
"""
_BASE_IS = "base != '' AND EXISTS (SELECT 1 FROM held AS other WHERE other.sha256 = held.base AND {})"


class Held(NamedTuple):
    """`record`, `time` and `path` are of the last record that names it."""

    sha256: str
    stored_bytes: int
    time: str
    record: int
    path: str
    # None for a content in a file of its own.
    position: int | None
    # Of a delta: what it is made from, and how large it is whole.
    base: str
    size: int
    # Why it is to go, if it is.
    reason: DropReason | None
    reading: int


class Inventory:
    """A long history's would not fit in memory, so SQLite spills it to a file without a name, unless told not to."""

    def __init__(self, archive: Archive, *, in_memory: bool = False) -> None:
        self._archive = archive
        self._db = sqlite3.connect(":memory:" if in_memory else "", check_same_thread=False)
        self._db.executescript(_SCHEMA + "PRAGMA temp_store = MEMORY;" * in_memory)
        self._reached, self._time, self._length = START, "", 0
        # Digests come in no order. Written one by one, each would dirty another page.
        self._stored: dict[str, tuple[object, ...]] = {}
        self._named: dict[str, tuple[object, ...]] = {}
        self.readings = 0
        # They hold frames of contents that were dropped.
        self.unswept: set[int] = set()
        # The first record of the last interval that changed something.
        self.last_work = 0
        self._openings: dict[str, int] = {}

    def close(self) -> None:
        self._db.close()

    def read(
        self, end: int, on_record: Callable[[Record], None] | None, pause: Callable[[], None] = lambda: None
    ) -> None:
        """Go on up to position `end`, which no sweep may have moved since the last call."""
        self.readings += 1
        self._db.executemany(_STORE, self._files())
        for count, (position, kind, payload) in enumerate(self._archive.placed_frames(self._reached, end)):
            if count % _FRAMES_PER_PAUSE == 0:
                pause()
            if kind == Kind.RECORD:
                self._follow(record := decode_record(payload))
                if on_record:
                    on_record(record)
            elif kind in CONTENT_KINDS:
                delta = msgpack.decode(payload[DIGEST_BYTES:], type=Delta) if kind == Kind.DELTA else None
                sha256, whole = payload[:DIGEST_BYTES].hex(), (delta.base, delta.size) if delta else ("", 0)
                since = self._time or clock.now(), self._length
                self._stored[sha256] = sha256, len(payload), *since, position, *whole, self.readings
            elif kind == Kind.DROPPED:
                self._forget(msgpack.decode(payload, type=Dropped))
            if len(self._stored) + len(self._named) > _MAX_UNWRITTEN:
                self._write()
        self._write()
        self._reached = end

    def _write(self) -> None:
        for statement, rows in ((_STORE, self._stored), (_NAME, self._named)):
            self._db.executemany(statement, map(rows.__getitem__, sorted(rows)))
            rows.clear()

    def _files(self) -> Iterator[tuple[object, ...]]:
        for file in os.scandir(self._archive.folder / CONTENTS):
            status = file.stat()
            sha256, time = file.name.partition(".")[0], clock.at(status.st_mtime_ns)
            yield sha256, status.st_size, time, 0, None, "", 0, self.readings

    def _follow(self, record: Record) -> None:
        self._time, self._length = record.time, record.seq + 1
        if isinstance(record.event, Request) and record.changes:
            self.last_work = self._openings.setdefault(record.event.interval, record.seq)
        for sha256, path in named_in(record):
            self._named[sha256] = sha256, record.time, record.seq, path

    def _forget(self, dropped: Dropped) -> None:
        self._write()
        for name in dropped.digests:
            if (held := self.get(name.hex())) and held.position is not None:
                self.unswept.add(segment_of(held.position))
                stays = dropped.reason == "rebased" or self._archive.has_file(held.sha256)
                self._db.execute(
                    "UPDATE contents SET position = NULL, base = '', stored_bytes = ? WHERE sha256 = ?",
                    (held.stored_bytes if stays else None, held.sha256),
                )

    def _where(self, condition: str, *values: object) -> Iterator[Held]:
        return map(Held._make, self._db.execute(f"SELECT * FROM held WHERE {condition}", values))

    def get(self, sha256: str) -> Held | None:
        return next(self._where("sha256 = ?", sha256), None)

    def with_deltas(self, starts: Iterable[Held]) -> Iterator[Held]:
        """Each, with all that is built on it right behind it."""
        for start in starts:
            pending = [start]
            while pending:
                yield (held := pending.pop())
                pending += self._where("base != '' AND base = ?", held.sha256)

    def bases_first(self, reading: int) -> Iterator[Held]:
        """What this call of `read` was the first to find."""
        return self.with_deltas(self._where(f"reading = ?1 AND NOT ({_BASE_IS.format('reading = ?1')})", reading))

    def doom(self, digests: Iterable[str], reason: DropReason | None) -> None:
        """With None, they stay after all."""
        self._db.executemany("UPDATE contents SET reason = ? WHERE sha256 = ?", ((reason, each) for each in digests))

    def doom_unneeded(self, needed_from: int, before: str, excess: float) -> None:
        """Of what no record from `needed_from` on names: all up to a time, and the oldest until `excess` bytes go."""
        self._db.execute(_DOOM_EXPIRED, (needed_from, before))
        if excess > 0 and (lacking := excess - self.totals()[1]) > 0:
            self._db.execute(_DOOM_OLDEST, (needed_from, lacking))

    def spare_all(self) -> None:
        self._db.execute("UPDATE contents SET reason = NULL WHERE reason IS NOT NULL")

    def totals(self) -> tuple[int, int, int]:
        """How many contents are to go, their bytes, and the bytes of the rest."""
        query = "SELECT count(reason), total(stored_bytes * (reason IS NOT NULL)), total(stored_bytes) FROM held"
        count, going, everything = map(int, self._db.execute(query).fetchone())
        return count, going, everything - going

    def doomed(self) -> Iterator[tuple[str, DropReason]]:
        """By reason, and then in the index's order."""
        query = "SELECT sha256, reason FROM held WHERE reason = ? ORDER BY sha256"
        return (pair for reason in get_args(DropReason) for pair in self._db.execute(query, (reason,)))

    def largest_doomed(self, most: int) -> list[Held]:
        return list(self._where("reason IS NOT NULL ORDER BY stored_bytes DESC, time LIMIT ?", most))

    def orphans(self) -> list[Held]:
        """A version that stays cannot go on as the difference from one that goes, and is then stored whole."""
        return list(self._where(f"reason IS NULL AND {_BASE_IS.format('reason IS NOT NULL')}"))

    def segments_to_sweep(self) -> set[int]:
        doomed = self._db.execute("SELECT position FROM held WHERE reason IS NOT NULL")
        positions = chain((position for (position,) in doomed), (held.position for held in self.orphans()))
        return self.unswept | {segment_of(position) for position in positions if position is not None}


def named_in(record: Record) -> Iterator[tuple[str, str]]:
    """Each content that it names, with a path that held it."""
    paths = {
        entry.sha256: path
        for change in record.changes
        for entry, path in ((change.before, change.path), (change.after, change.destination))
        if entry
    }
    event = record.event
    if isinstance(event, Request):
        # What a view promised is stored even if it is then denied.
        yield from ((asked.sha256, asked.path) for asked in event.asked if asked.sha256)
    elsewhere = next(iter(getattr(event, "paths", ())), "")
    yield from ((sha256, paths.get(sha256, elsewhere)) for sha256 in contents_named(record))
