"""Questions about a journal's past whose cost does not grow with its length."""

from collections.abc import Iterator
from hashlib import blake2b

from msgspec import Struct, msgpack

from journal.entries import is_folder
from journal.records import Baseline, Reads, Record, Request
from journal.storage.archive import Archive, decode_record
from journal.storage.frames import START, Kind
from journal.tree.tree import EMPTY_ROOT, Source, Tree

# Keys of the index. Each ends with a record's number, and leads to its frame or to that of the snapshot before it.
CHANGED, MOVED, READ, ENTERED, _SNAPSHOTS = b"p", b"m", b"v", b"f", b"t"
LAST = 2**63 - 1
# Replaying this many records costs about as much as starting from another snapshot.
_NEAR = 256
_MAX_ENTERED = 20_000


class _Length(Struct):
    length: int


class _Snapshot(Struct):
    chain: _Length
    root: str


def key_prefix(kind: bytes, path: str) -> bytes:
    """Two paths may share one. A reader looks into the record."""
    return kind + blake2b(path.encode(), digest_size=8).digest()


def keys_of_record(record: Record) -> Iterator[bytes]:
    number = record.seq.to_bytes(8)
    if isinstance(record.event, Reads):
        yield from (key_prefix(READ, path) + number for path, _ in record.event.files)
    for change in record.changes:
        kind = MOVED if change.to and is_folder(change.after) else CHANGED
        for path in change.paths if change.op != "touch" else ():
            yield key_prefix(kind, path) + number


class Entered:
    """Keys for the first record with which an interval changes something inside a folder. More would do no harm."""

    def __init__(self) -> None:
        self._filed: set[tuple[str, str]] = set()

    def keys_of(self, record: Record, request: Request) -> Iterator[bytes]:
        if len(self._filed) > _MAX_ENTERED:
            self._filed.clear()
        for change in request.changes:
            for path in change.paths:
                folder = path
                while (folder := folder.rpartition("/")[0]) and (request.interval, folder) not in self._filed:
                    self._filed.add((request.interval, folder))
                    yield key_prefix(ENTERED, folder) + record.seq.to_bytes(8)


def key_of_snapshot(payload: bytes) -> bytes:
    return _SNAPSHOTS + msgpack.decode(payload, type=_Snapshot).chain.length.to_bytes(8)


class History:
    """The journal up to position `end`, which its index must cover."""

    def __init__(self, archive: Archive, end: int) -> None:
        self.archive, self._end = archive, end
        self._source = Source(archive.node)
        self._last: tuple[int, Tree] | None = None

    def _start_for(self, seq: int) -> tuple[int, int, str]:
        """Position, length and root of the last snapshot that holds no record from `seq` on."""
        for position in self.archive.positions(_SNAPSHOTS, 0, seq, newest_first=True):
            if position < self._end:
                snapshot = msgpack.decode(self.archive.payload(position), type=_Snapshot)
                return position, snapshot.chain.length, snapshot.root
        return START, 0, EMPTY_ROOT

    def records(self, first: int, last: int = LAST) -> Iterator[Record]:
        position, seq, _ = self._start_for(first)
        for kind, payload in self.archive.frames(self._end, position):
            if kind == Kind.RECORD:
                if seq > last:
                    return
                if seq >= first:
                    yield decode_record(payload)
                seq += 1

    def naming(self, kind: bytes, path: str, first: int, last: int, *, newest_first: bool = False) -> Iterator[Record]:
        positions = self.archive.positions(key_prefix(kind, path), first, last, newest_first=newest_first)
        return (decode_record(self.archive.payload(position)) for position in positions if position < self._end)

    def tree_at(self, root: str) -> Tree:
        """Of a commitment or a seal."""
        return Tree.at(root, self._source)

    def tree_before(self, seq: int) -> Tree:
        _, reached, root = self._start_for(seq)
        tree = self.tree_at(root)
        if self._last and reached - _NEAR <= self._last[0] <= seq:
            reached, tree = self._last
        for record in self.records(reached, seq - 1) if reached < seq else ():
            tree = self.tree_at(record.root) if isinstance(record.event, Baseline) else tree
            for change in record.changes:
                tree = tree.apply(change)
        self._last = seq, tree
        return tree
