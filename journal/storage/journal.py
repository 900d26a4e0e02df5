"""Writing a workspace's journal, which is also its write-ahead log.

Frames refer only to frames before them or in their own commit: content before its record, nodes before the
commitment or snapshot that names their root. A snapshot holds all the state, so opening reads only what follows the
last one.
"""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path

import msgspec
from msgspec import msgpack

from journal import clock, mandates
from journal.canonical import digest, encode
from journal.chain import Chain, ChainHead
from journal.entries import is_folder
from journal.errors import BadEvidence, Busy, Damaged
from journal.intervals import Commitment, Seal, Tally
from journal.mandates import Account, Standing
from journal.records import Event, Gap, Granting, Record, Request
from journal.signatures import Keyring, Signed, Signer, open_signed
from journal.storage import durable, packing
from journal.storage.archive import (
    CONTENTS,
    DIGEST_BYTES,
    FRAMES,
    INDEX,
    Archive,
    Dropped,
    DropReason,
    commitment_in,
    decode_record,
    key,
    readers_kept_out,
    seal_in,
)
from journal.storage.contents import Incoming
from journal.storage.frames import CONTENT_KINDS, START, Frame, FrameWriter, Kind
from journal.storage.history import Entered, key_of_snapshot, keys_of_record
from journal.storage.index import Index
from journal.tree.nodes import store
from journal.tree.tree import EMPTY_ROOT, Source, Tree

_REQUEST, _UNAPPLIED = b"r", b"u"
_DROPPED_PER_FRAME = 64
_READER_SECONDS = 10
_MANY_NODES = 2000


class Header(msgspec.Struct):
    workspace: str
    chain: str
    # The log's leaves before this one are of an earlier chain, whose history was lost.
    first_leaf: int
    # The uid whose own history this is, in a broker that serves several.
    owner: int | None = None


class OpenInterval(msgspec.Struct):
    commitment: Commitment
    commitment_digest: str
    tally: Tally
    # What its delegates, and theirs, have done. It counts against its quotas.
    delegated_changes: int = 0
    delegated_bytes: int = 0


class Snapshot(msgspec.Struct):
    """Written only when the real tree is durable up to here, so recovery never replays what stands before it."""

    chain: Chain
    root: str
    intervals: dict[str, OpenInterval] = {}
    # The interval that was opened or sealed last. A crash may have kept that from the log.
    latest: str = ""
    # The broker stopped in good order after this.
    stopped: bool = False
    time: str = ""
    # Those that have not expired.
    grants: dict[str, Account] = {}


def _request_key(interval: str, actor: str = "", request_id: str = "") -> bytes:
    return _REQUEST + interval.encode() + (f"{actor}\0{request_id}".encode() if actor else b"")


class Journal(Archive):
    """Opening changes nothing on disk but the index. `resume` makes it writable."""

    _frames: FrameWriter

    def __init__(self, folder: Path, keys: Keyring) -> None:
        super().__init__(folder, FrameWriter(folder / FRAMES), Index.for_writing(folder / INDEX))
        self._keys = keys
        self._packer, self._entered = packing.Packer(), Entered()
        # The bytes that were stored since this was last set to 0.
        self.growth = 0
        # The records after the last snapshot, with their positions, as they were found at opening.
        self.tail: list[tuple[int, Record]] = []
        # The records or changes since the last snapshot: what a recovery would have to go through.
        self.tail_length, self.tail_moves_folders = 0, False
        try:
            self.header = msgpack.decode(self._frames.read(START), type=Header)
            self._load()
        except BaseException as error:
            self.close()
            if isinstance(error, BadEvidence | ValueError | RecursionError):
                raise Damaged(f"the journal in {folder} was altered: {error}") from None
            raise

    @staticmethod
    def create(folder: Path, workspace: str, first_leaf: int = 0, owner: int | None = None) -> None:
        durable.make_folder(folder / CONTENTS)
        Index.remove(folder / INDEX)
        FrameWriter.create(folder / FRAMES, msgpack.encode(Header(workspace, secrets.token_hex(16), first_leaf, owner)))

    def _load(self) -> None:
        start = self.last_snapshot()
        self._end = self._frames.committed_end(start)
        # The index is flushed only after a commit, so this means that committed frames are gone.
        self.shrank = self._end == start
        if self.shrank:
            self._index.drop(b"")
            start, self._end = START, self._frames.committed_end(START)
        if self._end == START:
            raise Damaged(f"the journal in {self.folder} has no whole commit")
        signed_head = b""
        for position, kind, payload in self._frames.between(start, self._end):
            self._file(position, kind, payload)
            signed_head = payload if kind == Kind.COMMIT else signed_head

        position = self.last_snapshot()
        name = self.header.chain
        state = Snapshot(Chain(name, 0, digest("chain", name.encode())), EMPTY_ROOT)
        if position != START:
            state = msgpack.decode(self._frames.read(position), type=Snapshot)
        self.chain, self.intervals, self.latest = state.chain, state.intervals, state.latest
        self.was_stopped, self.snapshot_time, self.grants = state.stopped, state.time, state.grants
        self.tree = Tree.at(state.root, Source(self.node))
        self._redo_records(position)
        if signed_head:
            self._check_head(msgspec.json.decode(signed_head, type=Signed))

    def _redo_records(self, start: int) -> None:
        for position, kind, payload in self._frames.between(start, self._end):
            if kind == Kind.RECORD:
                record = decode_record(payload)
                for change in record.changes:
                    self.tree = self.tree.apply(change)
                self._follow(record, payload)
                self.tail.append((position, record))

    def _check_head(self, signed: Signed) -> None:
        body = open_signed("commit", signed, self._keys.known)
        if msgspec.json.decode(body, type=ChainHead) != self.chain.head:
            raise BadEvidence("its last commit does not sign its last record")

    def resume(self) -> int:
        """Returns how many bytes stood after the last whole commit."""
        cut = self._frames.resume(self._end)
        self._index.flush()
        return cut

    def flush_index(self) -> None:
        """Let readers see all that is committed. Nothing may be waiting for its commit."""
        self._index.flush()

    def close(self) -> None:
        self._frames.abandon()
        super().close()

    @property
    def end(self) -> int:
        return self._frames.committed

    def is_untouched(self) -> bool:
        return self._frames.is_untouched()

    def is_sound(self) -> bool:
        """False once a write to it has failed."""
        return self._frames.is_sound

    def _file(self, position: int, kind: int, payload: bytes, record: Record | None = None) -> None:
        """Enter a frame in the index."""
        index = self._index
        if kind == Kind.NODE:
            index.put(key(kind, payload[:DIGEST_BYTES]), position)
        elif kind in CONTENT_KINDS:
            index.put(key(Kind.CONTENT, payload[:DIGEST_BYTES]), position)
        elif kind == Kind.DROPPED:
            for name in msgpack.decode(payload, type=Dropped).digests:
                index.put(key(Kind.CONTENT, name), 0)
                index.put(key(Kind.DROPPED, name), position)
        elif kind == Kind.RECORD:
            record = record or decode_record(payload)
            for name in keys_of_record(record):
                index.put(name, position)
            event = record.event
            for name in self._entered.keys_of(record, event) if isinstance(event, Request) else ():
                index.put(name, position)
            if isinstance(event, Request) and event.id and event.outcome in ("accepted", "denied"):
                index.put_first(_request_key(event.interval, record.actor, event.id), position)
            elif isinstance(event, Gap) and event.reason == "unapplied" and event.record is not None:
                index.put(_UNAPPLIED + event.record.to_bytes(8), position)
        elif kind == Kind.COMMITMENT:
            interval = commitment_in(msgspec.json.decode(payload, type=Signed)).interval
            index.put(key(Kind.COMMITMENT, interval.encode()), position)
        elif kind == Kind.SEAL:
            interval = seal_in(msgspec.json.decode(payload, type=Signed)).interval
            index.put(key(Kind.SEAL, interval.encode()), position)
            index.drop(_request_key(interval))
        elif kind == Kind.SNAPSHOT:
            index.put(key(Kind.SNAPSHOT), position)
            index.put(key_of_snapshot(payload), position)

    def _add(self, kind: Kind, payload: bytes, record: Record | None = None) -> None:
        self._file(self._frames.add(kind, payload), kind, payload, record)

    def _follow(self, record: Record, data: bytes) -> None:
        self.chain.follow(record, data)
        self.tail_length += len(changes := record.changes) or 1
        for change in changes:
            if change.to and is_folder(change.after):
                self.tail_moves_folders = True
        for interval, state in self.intervals.items():
            state.tally.add(interval, record)
        event = record.event
        if self.grants or isinstance(event, Granting):
            mandates.follow(self.grants, record)
        if isinstance(event, Request) and event.changes and (own := self.intervals.get(event.interval)):
            for ancestor in self.ancestors(own) if own.commitment.authority.parent else ():
                ancestor.delegated_changes += len(event.changes)
                ancestor.delegated_bytes += sum(change.written for change in event.changes)

    def ancestors(self, state: OpenInterval) -> Iterator[OpenInterval]:
        """As far as they are open."""
        while (parent := state.commitment.authority.parent) and parent.interval in self.intervals:
            yield (state := self.intervals[parent.interval])

    def standing(self, state: OpenInterval) -> Standing:
        """A delegate can have no more than each of its ancestors has left, so what they lack counts as its own."""
        authority, tally = state.commitment.authority, state.tally
        standing = Standing(tally.changes + state.delegated_changes, tally.bytes_written + state.delegated_bytes)
        if authority.parent and (above := self.intervals.get(authority.parent.interval)):
            own, theirs, spent = authority.policy, above.commitment.authority.policy, self.standing(above)
            if own.max_changes is not None and theirs.max_changes is not None:
                standing.changes = max(standing.changes, spent.changes - theirs.max_changes + own.max_changes)
            if own.max_bytes is not None and theirs.max_bytes is not None:
                standing.bytes_written = max(
                    standing.bytes_written, spent.bytes_written - theirs.max_bytes + own.max_bytes
                )
        for mandate in authority.mandates:
            if account := self.grants.get(mandate.signed.grant.id):
                standing.grants[account.grant.id] = copy(account)
        return standing

    def first_request(self, interval: str, actor: str, request_id: str) -> Record | None:
        position = self._index.get(_request_key(interval, actor, request_id))
        return decode_record(self._frames.read(position)) if position else None

    def why_unapplied(self, record: Record) -> str | None:
        position = self._index.get(_UNAPPLIED + record.seq.to_bytes(8))
        gap = decode_record(self._frames.read(position)).event if position else None
        return gap.detail if isinstance(gap, Gap) else None

    def keep(self, content: Incoming) -> None:
        """Store a finished content, durably by the next commit at the latest. A delta's base must be stored."""
        if content.path:
            durable.rename(content.path, self.folder / CONTENTS / content.sha256)
            content.path = None
            self.growth += content.size
        elif content.size == len(content.data) or content.delta:
            name = bytes.fromhex(content.sha256)
            if content.delta and not self.has_content(content.sha256):
                self._file(self._frames.add(Kind.DELTA, msgpack.encode(content.delta), name), Kind.DELTA, name)
            elif not content.delta and self._index.put_first(key(Kind.CONTENT, name), self._frames.next_position()):
                packed = self._packer.pack(content.data)
                self._frames.add(Kind.PACKED if packed else Kind.CONTENT, packed or content.data, name)

    @contextmanager
    def without_readers(self) -> Iterator[None]:
        with readers_kept_out(self.folder, _READER_SECONDS) as is_alone:
            if not is_alone:
                raise Busy("somebody is reading this history, so nothing was dropped: try again")
            yield

    def drop(self, doomed: Iterable[tuple[str, DropReason]], rebased: Sequence[Incoming]) -> None:
        """`rebased` take the place of deltas. What stands in frames can be read from the disk until a sweep."""
        replaced: list[tuple[str, DropReason]] = [(content.sha256, "rebased") for content in rebased]
        files, going = set(os.listdir(self.folder / CONTENTS)), set[str]()
        # A position that a reader took just now stays beyond all that a sweep moves.
        self._frames.end_segment()
        for reason, group in groupby(chain(doomed, replaced), itemgetter(1)):
            while digests := [sha256 for sha256, _ in islice(group, _DROPPED_PER_FRAME)]:
                self._add(Kind.DROPPED, msgpack.encode(Dropped(clock.now(), reason, [*map(bytes.fromhex, digests)])))
                if reason != "rebased":
                    going |= files.intersection(sha256 + end for sha256 in digests for end in ("", packing.SUFFIX))
        for content in rebased:
            self.keep(content)
        self.commit_snapshot()
        for name in sorted(going):
            (self.folder / CONTENTS / name).unlink(missing_ok=True)
        durable.sync_names(self.folder / CONTENTS)

    def sweep(self, segments: Collection[int], spool: Path) -> None:
        """Rewrite them without what `drop` has dropped. After a crash, opening finds no index and makes one."""

        def stays(frame: Frame) -> bool:
            position, kind, payload = frame
            return kind not in CONTENT_KINDS or self._index.get(key(Kind.CONTENT, payload[:DIGEST_BYTES])) == position

        self._index.disown(self.folder / INDEX)
        durable.sync_names(self.folder)
        for segment in sorted(segments):
            self._frames.rewrite(segment, stays, spool / secrets.token_hex(16))
        self._index.close()
        self._index, self._entered = Index.for_writing(self.folder / INDEX), Entered()
        for frame in self._frames.between(START, self.end):
            self._file(*frame)
        self._index.flush()

    def record(self, time: str, actor: str, event: Event, tree: Tree) -> Record:
        """Add the record of `event`, which leads to `tree`. A baseline must be followed by a snapshot."""
        record = self.chain.next_record(time, actor, tree.root, event)
        data = encode(record)
        self._add(Kind.RECORD, data, record)
        self._follow(record, data)
        self.tree = tree
        return record

    def commit(self, *, more_to_come: bool = True) -> None:
        """Sign the chain's head and make all that was added durable."""
        if self._frames.end != self._frames.committed:
            self.growth += self._frames.end - self._frames.committed
            self._frames.commit(encode(self._keys.signer.sign("commit", self.chain.head)), more_to_come=more_to_come)

    def commit_snapshot(self, *, stopped: bool = False) -> int:
        """Returns how many tree nodes it stored."""
        nodes = 0
        for node in self.tree.nodes(lambda digest: self._index.get(key(Kind.NODE, digest)) is not None):
            self._add(Kind.NODE, node.digest + msgpack.encode(store(node)))
            nodes += 1
        time = clock.now()
        self.grants = {name: account for name, account in self.grants.items() if account.grant.expires > time}
        snapshot = Snapshot(self.chain, self.tree.root, self.intervals, self.latest, stopped, time, self.grants)
        self._add(Kind.SNAPSHOT, msgpack.encode(snapshot))
        self.commit(more_to_come=False)
        self._index.flush()
        self.tail, self.tail_length, self.tail_moves_folders = [], 0, False
        return nodes

    def commit_opening(self, commitment: Commitment, signer: Signer) -> None:
        """`signer` made its prior signature, and may have been handed over since."""
        signed = signer.sign("commitment", commitment)
        self._add(Kind.COMMITMENT, encode(signed))
        self.intervals[commitment.interval] = OpenInterval(commitment, signed.digest("commitment"), Tally())
        self.latest = commitment.interval
        if self.commit_snapshot() > _MANY_NODES:
            # A first scan has built them all, and most are never needed again.
            self.tree = Tree.at(self.tree.root, Source(self.node))

    def commit_seal(self, seal: Seal) -> None:
        self._add(Kind.SEAL, encode(self._keys.signer.sign("seal", seal)))
        commitment = self.intervals.pop(seal.interval).commitment
        if commitment.confinement:
            # A run never acts again, and the snapshot must not grow with history.
            self.chain.actors.pop(commitment.actor, None)
        self.latest = seal.interval
        self.commit_snapshot()
        self._index.shrink()
