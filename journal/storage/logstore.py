"""The broker's log on disk."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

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
from journal.storage.catalogue import Catalogue, Logged, Place
from journal.storage.frames import START, FrameReader, FrameWriter, Kind
from journal.storage.index import Index


def _handover_leaf(handover: Handover) -> Leaf:
    return Leaf("handover", key_id(bytes.fromhex(handover.body.new)), digest("handover", encode(handover.body)))


class LogStore:
    """Any thread may call it. Of `signers`, it uses the one that its last handover names."""

    def __init__(self, folder: Path, signers: Sequence[Signer], *, may_create: bool) -> None:
        self._folder = folder
        self._signers = list(signers)
        self.keys = Keyring(signers[0])
        self._lock = threading.RLock()
        self.catalogue = Catalogue(self._for_a_question)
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

    @property
    def size(self) -> int:
        return self.catalogue.size

    def close(self) -> None:
        self._frames.close()
        self._index.close()

    def _load(self) -> None:
        self._frames = FrameWriter(self._folder / "leaves")
        self.origin = self._frames.read(START).decode()
        self._index = Index.for_writing(self._folder / "index.sqlite")
        end = self.catalogue.begin(self._frames, self._index)
        self._take_keys()
        self._check_last_checkpoint()
        # No checkpoint covers what is cut here, and each journal adds its missing leaf when it is opened.
        self._frames.resume(end)
        self._index.flush()
        self._switch_key()
        self._sign()

    def _take_keys(self) -> None:
        self._handovers = self.catalogue.handovers()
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

    @contextmanager
    def _for_a_question(self) -> Iterator[None]:
        with self._lock:
            if self._is_stale:
                self._check_usable()
            yield

    def append(self, leaf: Leaf, workspace: str, chain: Place, parent: str | None = None) -> None:
        """Add the leaf unless it is there."""
        with self._lock:
            self._check_usable()
            if self.catalogue.number_of(leaf.type, leaf.interval) is None:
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
            self.catalogue.add(logged, position)
            self._index.flush()
            if logged.handover:
                self._take_keys()
                self._switch_key()
            self._sign()
        self.on_growth()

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

    def _subtree(self, level: int, index: int) -> bytes:
        return self.catalogue.leaf(((index + 1) << level) - 1).subtrees[level]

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
                Inclusion(number, _hex(merkle.prove_inclusion(self._subtree, number, size)))
                for kind in ("commitment", "seal")
                if (number := self.catalogue.number_of(kind, interval)) is not None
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

    def tile(self, tile: Tile) -> bytes:
        level, first = HEIGHT * max(tile.level, 0), tile.number * WIDTH
        with self._lock:
            self._check_usable()
            if first + tile.width << level > self.size:
                raise Refused("the log has no such tile yet")
            places = range(first, first + tile.width)
            if tile.level == ENTRIES:
                return pack_entries([encode(self.catalogue.leaf(number).leaf) for number in places])
            return b"".join(self._subtree(level, index) for index in places)


def _hex(hashes: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(value.hex() for value in hashes)
