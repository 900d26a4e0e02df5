"""The broker's log on disk. Its leaves also serve as the catalogue of all intervals."""

import threading
from collections.abc import Collection, Iterable
from hashlib import sha256
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import msgpack

from journal.canonical import encode
from journal.errors import BadEvidence, Damaged
from journal.log import merkle
from journal.log.checkpoint import open_checkpoint, sign_checkpoint
from journal.log.heads import RECENT_LEAVES, Consistency, Head, Inclusion, Leaf, LogProof, Trust
from journal.signatures import Signer
from journal.storage import durable
from journal.storage.frames import START, FrameWriter, Kind
from journal.storage.index import Index

# Keys of the index. All lead to the position of a leaf's frame.
_BY_NUMBER, _BY_CHAIN, _BY_WORKSPACE, _UNSEALED = b"n", b"j", b"w", b"o"
_BY_INTERVAL = {"commitment": b"c", "seal": b"s"}


class Logged(msgspec.Struct):
    """A leaf, and what only the broker needs to know of it."""

    leaf: Leaf
    number: int
    # The workspace that was opened, and the one whose chain holds the interval: itself or an enclosing one.
    workspace: str
    chain: str
    # The complete subtrees that end with this leaf, by level.
    subtrees: list[bytes]


def _path_key(prefix: bytes, path: str) -> bytes:
    return prefix + sha256(path.encode()).digest()[:16]


class LogStore:
    """Any thread may call it."""

    def __init__(self, folder: Path, signer: Signer, *, may_create: bool) -> None:
        self._signer = signer
        self._lock = threading.RLock()
        self._checkpoint_path = folder / "checkpoint"
        self._broken = False
        if not (folder / "leaves").exists():
            if self._checkpoint_path.exists() or not may_create:
                raise Damaged(f"the log's leaves are missing from {folder}: restore them from a backup")
            FrameWriter.create(folder / "leaves", f"observer/{signer.id}".encode())
        self._frames = FrameWriter(folder / "leaves")
        self.origin = self._frames.read(START).decode()
        self._index = Index.for_writing(folder / "index.sqlite")
        self._load()

    def close(self) -> None:
        self._frames.close()
        self._index.close()

    def _load(self) -> None:
        start = next(self._index.values(_BY_NUMBER), START)
        if self._frames.committed_end(start) == start:
            self._index.drop(b"")
            start = START
        end = self._frames.committed_end(start)
        self.size = 0
        for position, kind, payload in self._frames.between(start, end):
            if kind == Kind.LEAF:
                self._file(msgpack.decode(payload, type=Logged), position)
        self._check_last_checkpoint()
        # No checkpoint covers what is cut here, and each journal adds its missing leaf when it is opened.
        self._frames.resume(end)
        self._index.flush()
        self._sign()

    def _check_last_checkpoint(self) -> None:
        path = self._checkpoint_path
        if not self.size and not path.exists() and self.origin.endswith(self._signer.id):
            return
        try:
            size, root = open_checkpoint(path.read_text("utf-8"), self.origin, [self._signer.public])
        except (BadEvidence, FileNotFoundError, UnicodeDecodeError) as error:
            raise Damaged(f"{path} does not fit the broker's key: {error}. Restore both from a backup") from None
        if size > self.size or self._root(size) != root:
            raise Damaged(
                f"the log in {path.parent} has lost leaves that a checkpoint signed ({self.size} of {size} are "
                "intact). Signing on would fork it: restore it from a backup"
            )

    def _file(self, logged: Logged, position: int) -> None:
        index, number, interval = self._index, logged.number.to_bytes(8), logged.leaf.interval.encode()
        index.put(_BY_NUMBER + number, position)
        index.put(_BY_INTERVAL[logged.leaf.type] + interval, position)
        index.put(_path_key(_BY_CHAIN, logged.chain), position)
        if logged.leaf.type == "seal":
            index.drop(_UNSEALED + interval)
        else:
            index.put(_UNSEALED + interval, position)
            for path in {logged.workspace, logged.chain}:
                index.put(_path_key(_BY_WORKSPACE, path) + number, position)
        self.size = logged.number + 1

    def _sign(self) -> None:
        self._checkpoint = sign_checkpoint(self._signer, self.origin, self.size, self._root(self.size))
        durable.replace_file(self._checkpoint_path, self._checkpoint.encode())

    def _check_usable(self) -> None:
        if self._broken or not self._frames.is_untouched():
            raise Damaged(
                f"the log in {self._frames.folder} failed or was altered: run `observer broker stop` and retry"
            )

    def append(self, leaf: Leaf, workspace: str, chain: str) -> None:
        """Add the leaf unless it is there. It is durable before a checkpoint covers it, so no two can disagree."""
        with self._lock:
            self._check_usable()
            if self._index.get(_BY_INTERVAL[leaf.type] + leaf.interval.encode()):
                return
            self._broken = True
            peaks = merkle.peaks(self._subtree, 0, self.size)
            subtrees = merkle.push(peaks, self.size, merkle.leaf_hash(encode(leaf)))
            logged = Logged(leaf, self.size, workspace, chain, subtrees)
            position = self._frames.add(Kind.LEAF, msgpack.encode(logged))
            self._frames.commit(b"")
            self._file(logged, position)
            self._index.flush()
            self._sign()
            self._broken = False

    def _read(self, position: int) -> Logged:
        return msgpack.decode(self._frames.read(position), type=Logged)

    def _find(self, prefix: bytes, limit: int | None = None) -> list[Logged]:
        with self._lock:
            return [self._read(position) for position in islice(self._index.values(prefix), limit)]

    def commitments(self, id_prefix: str, limit: int) -> list[Logged]:
        return self._find(_BY_INTERVAL["commitment"] + id_prefix.encode(), limit)

    def commitments_in(self, workspace: str, limit: int | None) -> list[Logged]:
        """Newest first."""
        return self._find(_path_key(_BY_WORKSPACE, workspace), limit)

    def unsealed(self) -> list[Logged]:
        return self._find(_UNSEALED)

    def last_of_chain(self, chain: str) -> Logged | None:
        return next(iter(self._find(_path_key(_BY_CHAIN, chain))), None)

    def _subtree(self, level: int, index: int) -> bytes:
        position = self._index.get(_BY_NUMBER + (((index + 1) << level) - 1).to_bytes(8))
        assert position is not None
        return self._read(position).subtrees[level]

    def _root(self, size: int) -> bytes:
        return merkle.root_of(merkle.peaks(self._subtree, 0, size))

    def _head(self) -> Head:
        self._check_usable()
        start = max(0, self.size - RECENT_LEAVES)
        recent = (self._subtree(0, index) for index in range(start, self.size))
        return Head(self.size, self._root(self.size).hex(), _hex(merkle.peaks(self._subtree, 0, start)), _hex(recent))

    def trust(self) -> Trust:
        with self._lock:
            return Trust(1, self.origin, (self._signer.public.hex(),), self._head())

    def prove_all(self, intervals: Iterable[str], since: Collection[int]) -> list[LogProof]:
        """Under one head."""
        with self._lock:
            return [self.prove(interval, since) for interval in intervals]

    def prove(self, interval: str, since: Iterable[int]) -> LogProof:
        """Tie a sealed interval to the present head, and that head to the older ones of the sizes in `since`."""
        with self._lock:
            head, size = self._head(), self.size
            commitment, seal = (
                Inclusion(logged.number, _hex(merkle.prove_inclusion(self._subtree, logged.number, size)))
                for prefix in _BY_INTERVAL.values()
                for logged in self._find(prefix + interval.encode())
            )
            older = tuple(
                Consistency(old, self._root(old).hex(), _hex(merkle.prove_consistency(self._subtree, old, size)))
                for old in sorted(set(since))
                if 0 < old < size
            )
            return LogProof(self._checkpoint, head, commitment, seal, older)


def _hex(hashes: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(value.hex() for value in hashes)
