"""Reading a workspace's journal: its intervals, records, trees and contents."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from journal.bundle import PIECE_BYTES
from journal.errors import Damaged
from journal.intervals import Commitment, Seal
from journal.records import Record
from journal.signatures import Signed
from journal.storage import packing
from journal.storage.contents import INLINE_BYTES
from journal.storage.deltas import Delta
from journal.storage.durable import write_all
from journal.storage.frames import START, Frame, FrameReader, Kind
from journal.storage.index import Index
from journal.storage.locking import lock_within
from journal.tree.nodes import Node, StoredNode, restore

FRAMES, INDEX, CONTENTS = "journal", "index.sqlite", "contents"
# A content or node frame begins with the digest that it is filed under.
DIGEST_BYTES = 32

Stored = bytes | BinaryIO
DropReason = Literal["retention", "quota", "purged", "rebased"]


class Dropped(msgspec.Struct, frozen=True):
    """From this frame on, these contents are not stored, until one is stored again."""

    time: str
    reason: DropReason
    digests: list[bytes]

    def __str__(self) -> str:
        how = (
            "purged"
            if self.reason == "purged"
            else f"collected for {'its age' if self.reason == 'retention' else 'room'}"
        )
        return f"{how} on {self.time[:10]}"


decode_record = msgspec.json.Decoder(Record).decode
_decode_node = msgspec.msgpack.Decoder(StoredNode).decode


def key(kind: int, name: bytes = b"") -> bytes:
    """Where the index files a frame."""
    return kind.to_bytes() + name


def commitment_in(signed: Signed) -> Commitment:
    return msgspec.json.decode(signed.body, type=Commitment)


def seal_in(signed: Signed) -> Seal:
    return msgspec.json.decode(signed.body, type=Seal)


@contextmanager
def readers_kept_out(folder: Path, wait_seconds: float) -> Iterator[bool]:
    """Gives False if some are still there after that long."""
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield lock_within(lock, wait_seconds)
    finally:
        os.close(lock)


class Archive:
    """With a reader and an index of its own, it can be used beside the writer."""

    def __init__(self, folder: Path, frames: FrameReader, index: Index) -> None:
        self.folder = folder
        self._frames = frames
        self._index = index
        self._lock = -1

    @classmethod
    def for_reading(cls, folder: Path) -> "Archive":
        """It waits for a sweep to end, and keeps the next from beginning."""
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, fcntl.LOCK_SH)
            archive = Archive(folder, FrameReader(folder / FRAMES), Index(folder / INDEX))
        except BaseException:
            os.close(lock)
            raise
        archive._lock = lock
        return archive

    def close(self) -> None:
        self._frames.close()
        self._index.close()
        if self._lock >= 0:
            os.close(self._lock)
        self._lock = -1

    def signed(self, kind: Kind, interval: str) -> Signed | None:
        """An interval's commitment or seal."""
        position = self._index.get(key(kind, interval.encode()))
        return None if position is None else msgspec.json.decode(self._frames.read(position), type=Signed)

    def window(self, interval: str, end: int) -> Iterator[bytes]:
        """The records from an interval's commitment to its seal, or to position `end` while it is open."""
        start = self._index.get(key(Kind.COMMITMENT, interval.encode()))
        assert start is not None
        end = self._index.get(key(Kind.SEAL, interval.encode())) or end
        return (payload for _, kind, payload in self._frames.between(start, end) if kind == Kind.RECORD)

    def last_snapshot(self) -> int:
        """The index holds all that stands before it."""
        return self._index.get(key(Kind.SNAPSHOT)) or START

    def frames(self, end: int, start: int = START) -> Iterator[tuple[int, bytes]]:
        return ((kind, payload) for _, kind, payload in self._frames.between(start, end))

    def placed_frames(self, start: int, end: int) -> Iterator[Frame]:
        return self._frames.between(start, end)

    def payload(self, position: int) -> bytes:
        return self._frames.read(position)

    def positions(self, prefix: bytes, first: int, last: int, *, newest_first: bool) -> Iterator[int]:
        """Of the keys that are `prefix` and a number."""
        if last < first:
            return iter(())
        return self._index.between(prefix + first.to_bytes(8), prefix + last.to_bytes(8), descending=newest_first)

    def node(self, digest: bytes) -> Node:
        position = self._index.get(key(Kind.NODE, digest))
        node = restore(_decode_node(self._frames.read(position)[DIGEST_BYTES:])) if position else None
        if node is None or node.digest != digest:
            raise Damaged(f"{self.folder} lacks the tree node {digest.hex()}: restore it from a backup")
        return node

    def _inline(self, sha256: str) -> bytes | Delta | None:
        name = bytes.fromhex(sha256)
        if position := self._index.get(key(Kind.CONTENT, name)):
            kind, payload = self._frames.frame(position)
            if kind == Kind.DELTA:
                return msgspec.msgpack.decode(payload[DIGEST_BYTES:], type=Delta)
            return packing.unpack(payload[DIGEST_BYTES:]) if kind == Kind.PACKED else payload[DIGEST_BYTES:]
        return None

    def delta(self, sha256: str) -> Delta | None:
        return found if isinstance(found := self._inline(sha256), Delta) else None

    def has_file(self, sha256: str) -> bool:
        path = f"{self.folder}/{CONTENTS}/{sha256}"
        return os.path.exists(path) or os.path.exists(path + packing.SUFFIX)

    def has_dropped(self) -> bool:
        return next(self._index.values(key(Kind.DROPPED)), None) is not None

    def why_gone(self, sha256: str) -> Dropped | None:
        position = self._index.get(key(Kind.DROPPED, bytes.fromhex(sha256)))
        if position is None or self.has_content(sha256):
            return None
        return msgspec.msgpack.decode(self._frames.read(position), type=Dropped)

    def has_content(self, sha256: str, size: int | None = None) -> bool:
        inline = self._index.get(key(Kind.CONTENT, bytes.fromhex(sha256)))
        may_be_a_file = size is None or size > INLINE_BYTES
        return bool(inline) or (may_be_a_file and self.has_file(sha256))

    def content(self, sha256: str, *changes: Delta) -> Stored | None:
        """A stored version, with `changes` made to it. Small ones stand in the journal, large ones in files."""
        # By name, since a log's deltas together are as large as the log.
        built, whole = [], None
        while isinstance(found := self._inline(sha256), Delta):
            built.append(sha256)
            sha256 = found.base
        with suppress(FileNotFoundError):
            whole = packing.open_file(self.folder / CONTENTS / sha256) if found is None else found
        if whole is None or not (built or changes):
            return whole
        rebuilt = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115 - the caller closes it
        size = 0
        for piece in pieces(whole):
            write_all(rebuilt.fileno(), piece, size)
            size += len(piece)
        for delta in chain(map(self.delta, reversed(built)), reversed(changes)):
            assert delta
            delta.apply(rebuilt.fileno(), size)
            size = delta.size
        return rebuilt


def size_of(content: Stored) -> int:
    return len(content) if isinstance(content, bytes) else os.fstat(content.fileno()).st_size


def pieces(content: Stored) -> Iterator[bytes]:
    """Closes a file at its end."""
    if isinstance(content, bytes):
        yield content
    else:
        with content:
            yield from iter(partial(content.read, PIECE_BYTES), b"")
