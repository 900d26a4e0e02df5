"""The broker's log on disk. Its leaves also serve as the catalogue of all intervals."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import msgpack

from journal.canonical import digest, encode
from journal.errors import BadEvidence, Damaged, Refused
from journal.log import merkle
from journal.log.checkpoint import open_checkpoint, sign_checkpoint
from journal.log.handover import check_handovers, sign_handover
from journal.log.heads import (
    MAX_HANDOVERS,
    RECENT_LEAVES,
    Consistency,
    Handover,
    Head,
    HeadProof,
    Inclusion,
    Leaf,
    LogProof,
    Trust,
    unhex,
)
from journal.log.tiles import ENTRIES, HEIGHT, WIDTH, Tile, pack_entries
from journal.signatures import Keyring, Signer, key_id
from journal.storage import durable
from journal.storage.frames import START, FrameReader, FrameWriter, Kind
from journal.storage.index import Index

# Keys of the index. All lead to the position of a leaf's frame.
_BY_NUMBER, _BY_CHAIN, _BY_WORKSPACE, _UNSEALED, _HANDOVERS = b"n", b"j", b"w", b"o", b"h"
_BY_PARENT = b"p"
_BY_INTERVAL = {"commitment": b"c", "seal": b"s"}


class Place(NamedTuple):
    """A folder, and in a broker that serves several users the uid whose own history of it is meant."""

    path: str
    owner: int | None = None

    @property
    def digest(self) -> bytes:
        return sha256((self.path if self.owner is None else f"{self.owner}:{self.path}").encode()).digest()[:16]


class Logged(msgspec.Struct):
    """A leaf, and what only the broker needs to know of it."""

    leaf: Leaf
    number: int
    # The workspace that was opened, and the one whose chain holds the interval: itself or an enclosing one.
    workspace: str
    chain: str
    # The complete subtrees that end with this leaf, by level.
    subtrees: list[bytes]
    owner: int | None = None
    handover: Handover | None = None
    # Of a delegate: its parent's interval on the same workspace.
    parent: str | None = None

    @property
    def place(self) -> Place:
        return Place(self.chain, self.owner)


def _handover_leaf(handover: Handover) -> Leaf:
    return Leaf("handover", key_id(bytes.fromhex(handover.body.new)), digest("handover", encode(handover.body)))


class LogStore:
    """Any thread may call it. Of `signers`, it uses the one that its last handover names."""

    def __init__(self, folder: Path, signers: Sequence[Signer], *, may_create: bool) -> None:
        self._folder = folder
        self._signers = list(signers)
        self.keys = Keyring(signers[0])
        self._lock = threading.RLock()
        self._checkpoint_path = folder / "checkpoint"
        # After a failed write, memory may be ahead of the disk.
        self._is_stale = self.has_failed_sync = False
        # Called once a checkpoint covers a new leaf, in the thread that added it.
        self.on_growth: Callable[[], object] = lambda: None
        if not (folder / "leaves").exists():
            if self._checkpoint_path.exists() or not may_create:
                raise Damaged(f"the log's leaves are missing from {folder}: restore them from a backup")
            FrameWriter.create(folder / "leaves", f"observer/{signers[0].id}".encode())
        self._load()

    def close(self) -> None:
        self._frames.close()
        self._index.close()

    def _load(self) -> None:
        self._frames = FrameWriter(self._folder / "leaves")
        self.origin = self._frames.read(START).decode()
        self._index = Index.for_writing(self._folder / "index.sqlite")
        start = next(self._index.values(_BY_NUMBER), START)
        if self._frames.committed_end(start) == start:
            self._index.drop(b"")
            start = START
        end = self._frames.committed_end(start)
        self.size = 0
        for position, kind, payload in self._frames.between(start, end):
            if kind == Kind.LEAF:
                self._file(msgpack.decode(payload, type=Logged), position)
        self._take_keys()
        self._check_last_checkpoint()
        # No checkpoint covers what is cut here, and each journal adds its missing leaf when it is opened.
        self._frames.resume(end)
        self._index.flush()
        self._switch_key()
        self._sign()

    def _take_keys(self) -> None:
        self._handovers = tuple(logged.handover for logged in reversed(self._find(_HANDOVERS)) if logged.handover)
        line = check_handovers(self._handovers, self.origin)
        wanted = key_id(bytes.fromhex(line[-1])) if line else self.origin.rpartition("/")[2]
        signer = next((signer for signer in self._signers if signer.id == wanted), None)
        if signer is None:
            raise Damaged(
                f"the log in {self._folder} belongs to the key {wanted}, and the broker's key is "
                f"{self._signers[0].id}: put the right key back. A new one needs `observer broker rotate`"
            )
        self._due_signer = signer
        self.keys.known = {key_id(public): public for public in unhex(tuple(line))} or {signer.id: signer.public}

    def _switch_key(self) -> None:
        """Only once the handover is durable may the new key sign anything."""
        self.keys.switch_to(self._due_signer)

    def _check_last_checkpoint(self) -> None:
        path = self._checkpoint_path
        if not self.size and not path.exists():
            return
        try:
            size, root = open_checkpoint(path.read_text("utf-8"), self.origin, self.keys.known.values())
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
        self.size = logged.number + 1
        if logged.handover:
            index.put(_HANDOVERS + number, position)
            return
        index.put(_BY_INTERVAL[logged.leaf.type] + interval, position)
        index.put(_BY_CHAIN + logged.place.digest, position)
        if logged.leaf.type == "seal":
            index.drop(_UNSEALED + interval)
        else:
            index.put(_UNSEALED + interval, position)
            if logged.parent:
                index.put(_BY_PARENT + logged.parent.encode() + number, position)
            for path in {logged.workspace, logged.chain}:
                index.put(_BY_WORKSPACE + Place(path, logged.owner).digest + number, position)

    def _sign(self) -> None:
        self._checkpoint = sign_checkpoint(self.keys.signer, self.origin, self.size, self._root(self.size))
        durable.replace_file(self._checkpoint_path, self._checkpoint.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._is_stale = True
        try:
            yield
        except durable.SyncFailed:
            self.has_failed_sync = True
            raise
        self._is_stale = False

    def _check_usable(self) -> None:
        if self._is_stale and not self.has_failed_sync:
            with self._writing():
                self._frames.abandon()
                self.close()
                self._load()
        if self.has_failed_sync or not self._frames.is_untouched():
            raise Damaged(f"the log in {self._frames.folder} failed or was altered: restart the broker")

    def append(self, leaf: Leaf, workspace: str, chain: Place, parent: str | None = None) -> None:
        """Add the leaf unless it is there."""
        with self._lock:
            self._check_usable()
            if not self._index.get(_BY_INTERVAL[leaf.type] + leaf.interval.encode()):
                self._add(Logged(leaf, self.size, workspace, chain.path, [], chain.owner, parent=parent))

    def hand_over(self, new: Signer) -> None:
        """Make `new` the key, unless it is."""
        with self._lock:
            self._signers = [self.keys.signer, new]
            self._check_usable()
            if new.id == self.keys.signer.id:
                return
            if new.id in self.keys.known or len(self._handovers) >= MAX_HANDOVERS:
                raise Refused(f"a retired key cannot come back, and a log has at most {MAX_HANDOVERS} handovers")
            handover = sign_handover(self.keys.signer, new, self.origin, self.size)
            self._add(Logged(_handover_leaf(handover), self.size, "", "", [], handover=handover))

    def _add(self, logged: Logged) -> None:
        """A leaf is durable before a checkpoint covers it, so no two checkpoints can disagree."""
        with self._writing():
            peaks = merkle.peaks(self._subtree, 0, self.size)
            logged.subtrees = merkle.push(peaks, self.size, merkle.leaf_hash(encode(logged.leaf)))
            position = self._frames.add(Kind.LEAF, msgpack.encode(logged))
            self._frames.commit(b"")
            self._file(logged, position)
            self._index.flush()
            if logged.handover:
                self._take_keys()
                self._switch_key()
            self._sign()
        self.on_growth()

    def _read(self, position: int) -> Logged:
        return msgpack.decode(self._frames.read(position), type=Logged)

    def _find(self, prefix: bytes, limit: int | None = None, keep: Callable[[Logged], bool] = bool) -> list[Logged]:
        with self._lock:
            return list(islice(filter(keep, map(self._read, self._index.values(prefix))), limit))

    def _look_up(self, prefix: bytes, limit: int | None = None, keep: Callable[[Logged], bool] = bool) -> list[Logged]:
        with self._lock:
            if self._is_stale:
                self._check_usable()
            return self._find(prefix, limit, keep)

    def commitments(self, id_prefix: str, limit: int, visible: Callable[[Logged], bool] = bool) -> list[Logged]:
        return self._look_up(_BY_INTERVAL["commitment"] + id_prefix.encode(), limit, visible)

    def commitments_in(
        self, workspace: Place, limit: int | None, visible: Callable[[Logged], bool] = bool
    ) -> list[Logged]:
        """Newest first."""
        return self._look_up(_BY_WORKSPACE + workspace.digest, limit, visible)

    def commitments_before(
        self, workspace: Place, interval: str, limit: int | None, visible: Callable[[Logged], bool]
    ) -> list[Logged]:
        with self._lock:
            prefix, number = _BY_WORKSPACE + workspace.digest, self.number_of("commitment", interval) or 0
            positions = (
                self._index.between(prefix, prefix + (number - 1).to_bytes(8), descending=True) if number else ()
            )
            return list(islice(filter(visible, map(self._read, positions)), limit))

    def commitments_on(self, chain: Place, first: int, last: int | None, limit: int | None = None) -> list[Logged]:
        """Among the leaves with these numbers, oldest first."""
        with self._lock:
            prefix = _BY_WORKSPACE + chain.digest
            low, high = (prefix + number.to_bytes(8) for number in (first, self.size if last is None else last))
            found = map(self._read, self._index.between(low, high, descending=False))
            return list(islice((logged for logged in found if logged.place == chain), limit))

    def family_of(self, interval: str) -> list[str]:
        """It, and its delegates' intervals on the same workspace, each before its own delegates'."""
        family = [interval]
        for member in family:
            family += [logged.leaf.interval for logged in reversed(self._look_up(_BY_PARENT + member.encode()))]
        return family

    def leaves_of(self, chain: Place, first: int) -> list[Leaf]:
        """From leaf number `first` on."""
        opened = [each for each in self.commitments_in(chain, None) if each.place == chain and each.number >= first]
        sealed = [seal for each in opened for seal in self._look_up(_BY_INTERVAL["seal"] + each.leaf.interval.encode())]
        return [logged.leaf for logged in (*opened, *sealed)]

    def unsealed(self) -> list[Logged]:
        return self._look_up(_UNSEALED)

    def chains(self) -> list[Place]:
        return sorted((logged.place for logged in self._look_up(_BY_CHAIN)), key=lambda place: place.path)

    def last_of_chain(self, chain: Place) -> Logged | None:
        return next(iter(self._look_up(_BY_CHAIN + chain.digest)), None)

    def audit(self) -> None:
        """Work the tree out again from the leaves on disk, and compare it with the checkpoint there."""
        with self._lock:
            self._check_usable()
            self._check_last_checkpoint()
            end, size, root = self._frames.committed, self.size, self._root(self.size)
        peaks: list[bytes] = []
        with closing(FrameReader(self._frames.folder)) as frames:
            leaves = (
                msgpack.decode(data, type=Logged) for _, kind, data in frames.between(START, end) if kind == Kind.LEAF
            )
            for number, logged in enumerate(leaves):
                leaf = _handover_leaf(logged.handover) if logged.handover else logged.leaf
                if (logged.number, logged.subtrees) != (
                    number,
                    merkle.push(peaks, number, merkle.leaf_hash(encode(leaf))),
                ):
                    raise Damaged(f"leaf {number} in {frames.folder} was altered: restore the log from a backup")
        if merkle.root_of(peaks) != root:
            raise Damaged(f"the leaves in {frames.folder} do not add up to the signed root of size {size}")

    def _leaf(self, number: int) -> Logged:
        position = self._index.get(_BY_NUMBER + number.to_bytes(8))
        assert position is not None
        return self._read(position)

    def _subtree(self, level: int, index: int) -> bytes:
        return self._leaf(((index + 1) << level) - 1).subtrees[level]

    def _root(self, size: int) -> bytes:
        return merkle.root_of(merkle.peaks(self._subtree, 0, size))

    def _head(self) -> Head:
        self._check_usable()
        start = max(0, self.size - RECENT_LEAVES)
        recent = (self._subtree(0, index) for index in range(start, self.size))
        return Head(self.size, self._root(self.size).hex(), _hex(merkle.peaks(self._subtree, 0, start)), _hex(recent))

    def trust(self) -> Trust:
        with self._lock:
            head = self._head()
            return Trust(1, self.origin, _hex(self.keys.known.values()), head, self._handovers)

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
            older = self.consistency((old for old in since if old < size), size)
            return LogProof(self._checkpoint, head, commitment, seal, older, self._handovers)

    def prove_head(self, since: Iterable[int]) -> HeadProof:
        with self._lock:
            self._check_usable()
            return HeadProof(1, self._checkpoint, self.consistency(since, self.size), self._handovers)

    def consistency(self, since: Iterable[int], size: int) -> tuple[Consistency, ...]:
        with self._lock:
            return tuple(
                Consistency(old, self._root(old).hex(), _hex(merkle.prove_consistency(self._subtree, old, size)))
                for old in sorted(set(since))
                if 0 < old <= size
            )

    def root_at(self, size: int) -> bytes:
        with self._lock:
            self._check_usable()
            return self._root(size)

    def number_of(self, kind: str, interval: str) -> int | None:
        """Of an interval's commitment or seal."""
        return next((logged.number for logged in self._look_up(_BY_INTERVAL[kind] + interval.encode())), None)

    def tile(self, tile: Tile) -> bytes:
        level, first = HEIGHT * max(tile.level, 0), tile.number * WIDTH
        with self._lock:
            self._check_usable()
            if first + tile.width << level > self.size:
                raise Refused("the log has no such tile yet")
            places = range(first, first + tile.width)
            if tile.level == ENTRIES:
                return pack_entries([encode(self._leaf(number).leaf) for number in places])
            return b"".join(self._subtree(level, index) for index in places)


def _hex(hashes: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(value.hex() for value in hashes)
