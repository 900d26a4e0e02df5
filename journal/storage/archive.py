"""Reading a workspace's journal: its intervals, records, trees and contents."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from journal.bundle import PIECE_BYTES
from journal.errors import Damaged
from journal.intervals import Commitment, Seal
from journal.records import Record
from journal.signatures import Signed
from journal.storage.contents import INLINE_BYTES
from journal.storage.deltas import Delta
from journal.storage.durable import write_all
from journal.storage.frames import START, FrameReader, Kind
from journal.storage.index import Index
from journal.tree.nodes import Node, StoredNode, restore

FRAMES, INDEX, CONTENTS = "journal", "index.sqlite", "contents"
# A content or node frame begins with the digest that it is filed under.
DIGEST_BYTES = 32

Stored = bytes | BinaryIO

decode_record = msgspec.json.Decoder(Record).decode
_decode_node = msgspec.msgpack.Decoder(StoredNode).decode


def key(kind: int, name: bytes = b"") -> bytes:
    """Where the index files a frame."""
    return kind.to_bytes() + name


def commitment_in(signed: Signed) -> Commitment:
    return msgspec.json.decode(signed.body, type=Commitment)


def seal_in(signed: Signed) -> Seal:
    return msgspec.json.decode(signed.body, type=Seal)


class Archive:
    """With a reader and an index of its own, it can be used beside the writer."""

    def __init__(self, folder: Path, frames: FrameReader, index: Index) -> None:
        self.folder = folder
        self._frames = frames
        self._index = index

    @classmethod
    def for_reading(cls, folder: Path) -> "Archive":
        return Archive(folder, FrameReader(folder / FRAMES), Index(folder / INDEX))

    def close(self) -> None:
        self._frames.close()
        self._index.close()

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
            # The sign tells the two kinds of frame apart.
            payload = self._frames.read(abs(position))[DIGEST_BYTES:]
            return payload if position > 0 else msgspec.msgpack.decode(payload, type=Delta)
        return None

    def has_content(self, sha256: str, size: int | None = None) -> bool:
        inline = self._index.get(key(Kind.CONTENT, bytes.fromhex(sha256)))
        may_be_a_file = size is None or size > INLINE_BYTES
        return inline is not None or (may_be_a_file and os.path.exists(self.folder / CONTENTS / sha256))

    def content(self, sha256: str, *changes: Delta) -> Stored | None:
        """A stored version, with `changes` made to it. Small ones stand in the journal, large ones in files."""
        deltas, whole = list(changes), None
        while isinstance(found := self._inline(sha256), Delta):
            deltas.append(found)
            sha256 = found.base
        with suppress(FileNotFoundError):
            whole = (self.folder / CONTENTS / sha256).open("rb", buffering=0) if found is None else found
        if whole is None or not deltas:
            return whole
        rebuilt = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115 - the caller closes it
        size = 0
        for piece in pieces(whole):
            write_all(rebuilt.fileno(), piece, size)
            size += len(piece)
        for delta in reversed(deltas):
            delta.apply(rebuilt.fileno(), size)
            size = delta.size
        return rebuilt


def pieces(content: Stored) -> Iterator[bytes]:
    """Closes a file at its end."""
    if isinstance(content, bytes):
        yield content
    else:
        with content:
            yield from iter(partial(content.read, PIECE_BYTES), b"")
