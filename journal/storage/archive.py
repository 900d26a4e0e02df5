"""Reading a workspace's journal: its intervals, records, trees and contents."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from journal.bundle import PIECE_BYTES
from journal.errors import Damaged
from journal.intervals import Commitment, Seal
from journal.records import Record
from journal.signatures import Signed
from journal.storage.frames import FrameReader, Kind
from journal.storage.index import Index
from journal.tree.nodes import Node, StoredNode, restore

FRAMES, INDEX, CONTENTS = "journal", "index.sqlite", "contents"
# A content or node frame begins with the digest that it is filed under.
DIGEST_BYTES = 32

decode_record = msgspec.json.Decoder(Record).decode
_decode_node = msgspec.msgpack.Decoder(StoredNode).decode


def key(kind: Kind, name: bytes = b"") -> bytes:
    """Where the index files a frame."""
    return bytes([kind]) + name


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

    def node(self, digest: bytes) -> Node:
        position = self._index.get(key(Kind.NODE, digest))
        node = restore(_decode_node(self._frames.read(position)[DIGEST_BYTES:])) if position else None
        if node is None or node.digest != digest:
            raise Damaged(f"{self.folder} lacks the tree node {digest.hex()}: restore it from a backup")
        return node

    def has_content(self, sha256: str) -> bool:
        inline = self._index.get(key(Kind.CONTENT, bytes.fromhex(sha256)))
        return inline is not None or (self.folder / CONTENTS / sha256).exists()

    def content(self, sha256: str) -> bytes | Path | None:
        """Small contents stand in the journal, and each large one in a file."""
        if position := self._index.get(key(Kind.CONTENT, bytes.fromhex(sha256))):
            return self._frames.read(position)[DIGEST_BYTES:]
        path = self.folder / CONTENTS / sha256
        return path if path.exists() else None


def pieces(content: bytes | Path) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb", buffering=0) as file:
            yield from iter(partial(file.read, PIECE_BYTES), b"")
