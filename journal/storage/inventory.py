"""What a workspace's store holds, and when each content was last needed."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import Struct, msgpack

from journal import clock
from journal.bundle import contents_named
from journal.records import Record, Request
from journal.storage.archive import CONTENTS, DIGEST_BYTES, Archive, Dropped, decode_record
from journal.storage.deltas import Delta
from journal.storage.frames import START, Kind, segment_of

_FRAMES_PER_PAUSE = 1000


class Held(Struct, gc=False):
    """`record`, `time` and `path` are of the last record that names it."""

    stored_bytes: int
    time: str
    record: int
    path: str = ""
    # None for a content in a file of its own.
    position: int | None = None
    # Of a delta: what it is made from, and how large it is whole.
    base: str = ""
    size: int = 0


class Inventory:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._reached, self._time, self._length = START, "", 0
        self.held: dict[str, Held] = {}
        # They hold frames of contents that were dropped.
        self.unswept: set[int] = set()
        # The first record of the last interval that changed something.
        self.last_work = 0
        self._openings: dict[str, int] = {}

    def read(self, end: int, pause: Callable[[], None] = lambda: None) -> None:
        """Go on up to position `end`, which no sweep may have moved since the last call."""
        self._list_files()
        for count, (position, kind, payload) in enumerate(self._archive.placed_frames(self._reached, end)):
            if count % _FRAMES_PER_PAUSE == 0:
                pause()
            if kind == Kind.RECORD:
                self._follow(decode_record(payload))
            elif kind in (Kind.CONTENT, Kind.PACKED, Kind.DELTA):
                new = Held(0, self._time or clock.now(), self._length)
                held = self.held.setdefault(payload[:DIGEST_BYTES].hex(), new)
                held.stored_bytes, held.position = len(payload), position
                if kind == Kind.DELTA:
                    delta = msgpack.decode(payload[DIGEST_BYTES:], type=Delta)
                    held.base, held.size = delta.base, delta.size
            elif kind == Kind.DROPPED:
                self._forget(msgpack.decode(payload, type=Dropped))
        self._reached = end

    def bases_first(self) -> Iterator[str]:
        """Each content, with the deltas on it right behind it."""
        built_on = defaultdict(list)
        for sha256, held in self.held.items():
            built_on[held.base if held.base in self.held else ""].append(sha256)
        pending = built_on.pop("", [])
        while pending:
            yield (sha256 := pending.pop())
            pending += built_on.pop(sha256, ())

    def _list_files(self) -> None:
        for file in os.scandir(self._archive.folder / CONTENTS):
            status = file.stat()
            held = self.held.setdefault(file.name.partition(".")[0], Held(0, clock.at(status.st_mtime_ns), 0))
            held.stored_bytes = status.st_size

    def _follow(self, record: Record) -> None:
        self._time, self._length = record.time, record.seq + 1
        if isinstance(record.event, Request) and record.changes:
            self.last_work = self._openings.setdefault(record.event.interval, record.seq)
        for sha256, path in named_in(record):
            # One that was stored whole later stands behind its records.
            if sha256 not in self.held and self._archive.has_content(sha256, 0):
                self.held[sha256] = Held(0, record.time, record.seq)
            if held := self.held.get(sha256):
                held.time, held.record, held.path = record.time, record.seq, path

    def _forget(self, dropped: Dropped) -> None:
        for name in dropped.digests:
            held = self.held.get(name.hex())
            if held and held.position is not None:
                self.unswept.add(segment_of(held.position))
                held.position, held.base = None, ""
                if dropped.reason != "rebased" and not self._archive.has_file(name.hex()):
                    del self.held[name.hex()]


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
