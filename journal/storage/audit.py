"""Reading a journal from its first frame to its last, and checking all that can be worked out again."""

import hashlib
from collections.abc import Iterator, Mapping

import msgspec

from journal.canonical import decode, digest
from journal.chain import Chain, ChainHead
from journal.errors import BadEvidence, Damaged
from journal.intervals import Commitment, Seal, Tally
from journal.log.heads import Leaf
from journal.records import Baseline, Gap, Record
from journal.signatures import Signed, open_signed
from journal.storage.archive import CONTENTS, DIGEST_BYTES, Archive, pieces
from journal.storage.deltas import Delta
from journal.storage.frames import Kind
from journal.storage.journal import Header, Snapshot
from journal.storage.packing import open_file, unpack
from journal.storage.rebuilt import Rebuilt
from journal.storage.tails import hasher_of
from journal.tree.nodes import EMPTY, Branch
from journal.tree.tree import EMPTY_ROOT, Source, Tree
from journal.verify import expect


class Audit:
    """A fault in the chain ends it, since nothing after that can be judged. Faults in contents are all listed."""

    def __init__(self, archive: Archive, keys: Mapping[str, bytes]) -> None:
        self._archive, self._keys = archive, keys
        self._tree = Tree.at(EMPTY_ROOT, Source(archive.node))
        self._open: dict[str, tuple[str, Tally]] = {}
        self._whole_nodes = {EMPTY.digest}
        self._rebuilt = Rebuilt(archive)
        self.leaves: list[Leaf] = []
        self.records = self.contents = 0
        self.gone: set[str] = set()

    def problems(self, end: int) -> Iterator[str]:
        try:
            with self._rebuilt:
                for kind, payload in self._archive.frames(end):
                    yield from self._check_frame(kind, payload)
        except (BadEvidence, Damaged, msgspec.DecodeError) as error:
            yield f"journal, after {self.records} records: {error}"
        for file in (self._archive.folder / CONTENTS).iterdir():
            try:
                hasher = hasher_of(pieces(open_file(file.with_suffix(""))))
                yield from self._check_content(file.stem, hasher.hexdigest())
            except Damaged as error:
                yield f"store: {error}"

    def _check_frame(self, kind: int, payload: bytes) -> Iterator[str]:
        name, rest = payload[:DIGEST_BYTES].hex(), payload[DIGEST_BYTES:]
        if kind == Kind.HEADER:
            chain = msgspec.msgpack.decode(payload, type=Header).chain
            self._chain = Chain(chain, 0, digest("chain", chain.encode()))
        elif kind == Kind.RECORD:
            yield from self._check_record(payload)
        elif kind in (Kind.CONTENT, Kind.PACKED):
            yield from self._check_content(
                name, hashlib.sha256(unpack(rest) if kind == Kind.PACKED else rest).hexdigest()
            )
        # One that was dropped stands here until its sweep, and its base may be gone.
        elif kind == Kind.DELTA and self._archive.delta(name):
            yield from self._check_content(name, self._rebuilt.digest_after(msgspec.msgpack.decode(rest, type=Delta)))
        elif kind == Kind.COMMIT and payload:
            head = open_signed("commit", decode(payload, Signed, "a commit"), self._keys)
            expect("the signed head", self._chain.head, decode(head, ChainHead, "a commit"))
        elif kind == Kind.COMMITMENT:
            self._check_commitment(decode(payload, Signed, "a commitment"))
        elif kind == Kind.SEAL:
            self._check_seal(decode(payload, Signed, "a seal"))
        elif kind == Kind.SNAPSHOT:
            snapshot = msgspec.msgpack.decode(payload, type=Snapshot)
            expect("a snapshot's head", (self._chain.head, self._tree.root), (snapshot.chain.head, snapshot.root))
            tallies = {
                interval: (state.commitment_digest, state.tally) for interval, state in snapshot.intervals.items()
            }
            expect("a snapshot's open intervals", self._open, tallies)
            self._take_root(snapshot.root)

    def _take_root(self, root: str) -> None:
        """Go on from the stored nodes, all of which must be there."""
        pending = [bytes.fromhex(root)]
        while pending:
            if (name := pending.pop()) not in self._whole_nodes:
                self._whole_nodes.add(name)
                node = self._archive.node(name)
                below = node.digests if isinstance(node, Branch) else (slot.children for slot in node.slots)
                pending += filter(None, below)
        self._tree = Tree.at(root, Source(self._archive.node))

    def _check_record(self, data: bytes) -> Iterator[str]:
        record = decode(data, Record, "a record")
        self._chain.follow(record, data)
        if isinstance(record.event, Baseline):
            self._take_root(record.root)
        for change in record.changes:
            self._tree = self._tree.apply(change)
        expect(f"the root of record {record.seq}", self._tree.root, record.root)
        for interval, (_, tally) in self._open.items():
            tally.add(interval, record)
        self.records += 1
        for sha256 in _stored_for(record):
            if self._archive.why_gone(sha256):
                self.gone.add(sha256)
            elif not self._archive.has_content(sha256):
                yield f"store: the content {sha256} of record {record.seq} is missing"

    def _check_commitment(self, signed: Signed) -> None:
        commitment = decode(open_signed("commitment", signed, self._keys), Commitment, "a commitment")
        expect("a commitment's start", (self._chain.head, self._tree.root), (commitment.chain, commitment.before_root))
        self._open[commitment.interval] = signed.digest("commitment"), Tally()
        self.leaves.append(Leaf("commitment", commitment.interval, signed.digest("commitment")))

    def _check_seal(self, signed: Signed) -> None:
        seal = decode(open_signed("seal", signed, self._keys), Seal, "a seal")
        expect("a seal's end", (self._chain.head, self._tree.root), (seal.chain, seal.after_root))
        expect("a seal's commitment and tally", self._open.pop(seal.interval, None), (seal.commitment, seal.tally))
        self.leaves.append(Leaf("seal", seal.interval, signed.digest("seal")))

    def _check_content(self, name: str, actual: str | None) -> Iterator[str]:
        self.contents += 1
        if name != actual:
            yield f"store: the content {name} " + (f"has the digest {actual}" if actual else "lacks its base")


def _stored_for(record: Record) -> Iterator[str]:
    """What the broker promised to keep. Of an outside change it knows only the digests."""
    if isinstance(record.event, Gap):
        entries = [record.event.saved]
    else:
        entries = [*(c.displaced for c in record.changes), *(c.after for c in record.changes if c.op == "write")]
    return (entry.sha256 for entry in entries if entry and entry.sha256)
