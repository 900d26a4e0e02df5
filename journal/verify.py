"""The verifier. It takes a bundle's lines and a consumer's pins, does no I/O and reads no clock."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import TypeVar, cast

import msgspec
from msgspec.structs import replace

from journal.authority import digests_of
from journal.bundle import (
    MAX_BUNDLE_BYTES,
    MAX_LINE_BYTES,
    VERSION,
    Header,
    Piece,
    check_size,
    contents_named,
)
from journal.canonical import decode, encode
from journal.chain import Chain
from journal.delegation import widenings
from journal.errors import BadEvidence, Denied, WrongCall
from journal.grant_claims import ClaimRow, GrantClaims
from journal.intervals import Commitment, Seal, Tally, prior_commitment_bytes
from journal.log import merkle
from journal.log.checkpoint import open_checkpoint
from journal.log.handover import TrustedKeys
from journal.log.heads import Leaf, LogProof, Trust, unhex
from journal.log.witnessing import Testimony, testimonies
from journal.paths import path_fault
from journal.records import OUTSIDE, Baseline, Gap, Granting, Record, Request
from journal.rules import Rules
from journal.signatures import Signed, is_signed_by, open_signed
from journal.tree.nodes import StoredNode
from journal.tree.replay import Replaying, replaying_here

T = TypeVar("T")
# Is shown each record that passed. They are authentic only once `verify` returns, since the seal ties down the last.
OnRecord = Callable[[Commitment, Record], None]
# Takes the before-root, its nodes and the number of records.
StartReplay = Callable[[str, Iterable[StoredNode], int], AbstractContextManager[Replaying]]


class Verified(msgspec.Struct, frozen=True):
    """An authentic and self-consistent interval. Whether it is acceptable is the consumer's question."""

    commitment: Commitment
    seal: Seal
    proof: LogProof
    key: str
    contents: int
    # False if the pinned head lies too far from the bundle's to compare them.
    meets_pinned_head: bool
    # One for each witness of the trust file.
    testimonies: tuple[Testimony, ...] = ()
    # For each grant, one row for each claim. None has failed.
    claims: tuple[ClaimRow, ...] = ()
    # The same run's intervals on its other workspaces.
    others: "tuple[Verified, ...]" = ()

    @property
    def parts(self) -> "tuple[Verified, ...]":
        return (self, *self.others)


def verify(
    lines: Iterable[bytes], trust: Trust, on_record: OnRecord | None = None, replaying: StartReplay = replaying_here
) -> Verified:
    """Raises `BadEvidence` at the first fault."""
    reader = _Reader(lines)
    first = _verify_interval(reader, trust, on_record, replaying)
    others = tuple(_verify_interval(reader, trust, on_record, replaying) for _ in first.commitment.run[1:])
    reader.expect_end()
    run = first.commitment.whole_run
    expect("the run's intervals", run, tuple(part.commitment.interval for part in (first, *others)))
    for other in others:
        expect("the run of each interval", run, other.commitment.run)
        expect("the log head of each interval", first.proof.head.root, other.proof.head.root)
    return replace(first, others=others)


def _verify_interval(reader: "_Reader", trust: Trust, on_record: OnRecord | None, replaying: StartReplay) -> Verified:
    header = _read_header(reader)

    signed_commitment = reader.read(Signed, "the commitment")
    signed_seal = reader.read(Signed, "the seal")
    proof = reader.read(LogProof, "the log proof")
    keys = TrustedKeys(trust, proof.handovers).by_id
    commitment = decode(open_signed("commitment", signed_commitment, keys), Commitment, "the commitment")
    _check_commitment(commitment, keys[signed_commitment.key])
    if commitment.authority.parent:
        _check_parent(commitment, reader.read(Signed, "the parent's commitment"), keys)
    seal = decode(open_signed("seal", signed_seal, keys), Seal, "the seal")
    expect("the seal's interval", commitment.interval, seal.interval)
    expect("the seal's commitment", signed_commitment.digest("commitment"), seal.commitment)

    check_checkpoint(proof, trust)
    _check_log(proof, seal, signed_seal.digest("seal"))
    heard = testimonies(proof, trust)
    agrees = proof.agrees_with(trust.head)
    if agrees is False:
        raise BadEvidence(
            f"the log has forked: the bundle's head (size {proof.head.size}) "
            f"and the pinned one (size {trust.head.size}) cannot both be true"
        )

    node_schema = cast("type[StoredNode]", StoredNode)
    nodes = (reader.read(node_schema, "a node of the before-tree") for _ in range(header.nodes))
    claims = GrantClaims(commitment, keys)
    with replaying(commitment.before_root, nodes, seal.chain.length - commitment.chain.length) as replay:
        named = _follow_window(reader, commitment, seal, replay, claims, bool(header.contents), on_record)
        after_root, needed = replay.finish()
    expect("the after-root", after_root, seal.after_root)
    expect("the number of nodes in the before-tree", needed, header.nodes)
    for _ in range(header.contents):
        _check_content(reader, named)
    return Verified(commitment, seal, proof, signed_seal.key, header.contents, bool(agrees), heard, claims.rows())


class _Reader:
    def __init__(self, lines: Iterable[bytes]) -> None:
        self._lines = iter(lines)
        self._size = 0

    def line(self, what: str) -> bytes:
        line = next(self._lines, None)
        if line is None:
            raise BadEvidence(f"the bundle ends before {what}")
        if len(line) > MAX_LINE_BYTES:
            raise BadEvidence(f"{what} is longer than {MAX_LINE_BYTES} bytes")
        self._size += len(line)
        if self._size > MAX_BUNDLE_BYTES:
            check_size(self._size)
        # Canonical JSON holds no raw line end, so this never takes a signed byte.
        return line.rstrip(b"\r\n")

    def read(self, schema: type[T], what: str) -> T:
        return decode(self.line(what), schema, what)

    def expect_end(self) -> None:
        if any(line.strip(b"\r\n") for line in self._lines):
            raise BadEvidence("the bundle goes on after all that its header and seal announce")


def expect(what: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise BadEvidence(f"{what} should be {encode(expected).decode()}, but is {encode(actual).decode()}")


class _Versioned(msgspec.Struct):
    format: str
    version: int


def _read_header(reader: _Reader) -> Header:
    line = reader.line("the header of an interval").removeprefix(BOM_UTF8)
    try:
        version = msgspec.json.decode(line, type=_Versioned).version
    except (ValueError, RecursionError):
        raise BadEvidence("this is not an Observer bundle: its first line is no bundle header in UTF-8") from None
    if version != VERSION:
        raise BadEvidence(f"the bundle has format version {version}, and this Observer reads version {VERSION}")
    header = decode(line, Header, "the header")
    check_size(nodes=header.nodes)
    return header


def _check_commitment(commitment: Commitment, public: bytes) -> None:
    authority = commitment.authority
    digests = digests_of(authority.policy, authority.launch, authority.digests.broker)
    expect("the authority's digests", digests, authority.digests)
    prior = prior_commitment_bytes(authority, commitment.before_root, commitment.interval, commitment.nonce)
    if not is_signed_by(public, prior, bytes.fromhex(commitment.prior_signature)):
        raise BadEvidence("the signature over authority, before-root, id and nonce is not valid")


def _check_parent(commitment: Commitment, signed: Signed, keys: Mapping[str, bytes]) -> None:
    parent, named = (
        decode(open_signed("commitment", signed, keys), Commitment, "the parent"),
        commitment.authority.parent,
    )
    assert named
    expect(
        "the parent",
        (named.actor, named.interval, named.commitment),
        (parent.actor, parent.interval, signed.digest("commitment")),
    )
    if commitment.actor == parent.actor:
        raise BadEvidence("the delegate has its parent's identity")
    if wider := "; ".join(widenings(commitment.authority, parent.authority)):
        raise BadEvidence(f"the delegate has more authority than its parent: {wider}")


def check_checkpoint(proof: LogProof, trust: Trust) -> None:
    keys = TrustedKeys(trust, proof.handovers).for_checkpoint(proof.head.size)
    size, root = open_checkpoint(proof.checkpoint, trust.origin, keys)
    if (proof.head.size, proof.head.root) != (size, root.hex()) or not proof.head.is_coherent:
        raise BadEvidence("the log head is not the one that the checkpoint signs")


def _check_log(proof: LogProof, seal: Seal, seal_digest: str) -> None:
    size, root = proof.head.size, bytes.fromhex(proof.head.root)
    for leaf, inclusion in (
        (Leaf("commitment", seal.interval, seal.commitment), proof.commitment),
        (Leaf("seal", seal.interval, seal_digest), proof.seal),
    ):
        if not merkle.check_inclusion(
            merkle.leaf_hash(encode(leaf)), inclusion.index, size, unhex(inclusion.path), root
        ):
            raise BadEvidence(f"the {leaf.type} is not in the log")
    if proof.commitment.index >= proof.seal.index:
        raise BadEvidence("the log holds the seal before the commitment")
    for older in proof.since:
        if not merkle.check_consistency(older.size, bytes.fromhex(older.root), size, root, unhex(older.path)):
            raise BadEvidence(f"the proof that the log extends its size {older.size} is not valid")


def _follow_window(
    reader: _Reader,
    commitment: Commitment,
    seal: Seal,
    replay: Replaying,
    claims: GrantClaims,
    name_contents: bool,
    on_record: OnRecord | None,
) -> set[str]:
    """Follow the chain from the commitment to the seal. Returns the contents that it names."""
    try:
        rules = Rules(commitment.authority, commitment.prefix)
    except WrongCall as error:
        raise BadEvidence(f"the authority is malformed: {error}") from None
    chain = Chain(commitment.chain.id, commitment.chain.length, commitment.chain.hash)
    tally = Tally()
    named: set[str] = set()
    for seq in range(commitment.chain.length, seal.chain.length):
        data = reader.line(f"record {seq}")
        try:
            record = decode(data, Record, "it")
        except BadEvidence as error:
            raise BadEvidence(f"record {seq}: {error}") from None
        chain.follow(record, data)
        try:
            _check_event(record, commitment, rules, tally)
            claims.follow(record)
            for change in record.changes:
                if fault := path_fault(change.path) or (change.to and path_fault(change.to)):
                    raise BadEvidence(
                        f"'{change.to if not path_fault(change.path) else change.path}' is no path: {fault}"
                    )
        except (BadEvidence, Denied) as error:
            raise BadEvidence(f"record {seq}: {error}") from None
        replay.follow(record, data)
        tally.add(commitment.interval, record)
        if on_record:
            on_record(commitment, record)
        if name_contents:
            named.update(contents_named(record))
    if chain.head != seal.chain:
        raise BadEvidence(f"the records are not the sealed ones: they end in {chain.hash}, not in {seal.chain.hash}")
    expect("the seal's tally", tally, seal.tally)
    expect("the seal's status", tally.status, seal.status)
    return named


def _check_event(record: Record, commitment: Commitment, rules: Rules, tally: Tally) -> None:
    event = record.event
    if isinstance(event, Request):
        if event.outcome != "accepted" and event.changes:
            raise BadEvidence(f"a {event.outcome} request cannot change the tree")
    elif isinstance(event, Gap):
        expect("a gap's actor", OUTSIDE, record.actor)
        # A gap for another interval is left out of this one's tally, so it must not move the tree.
        if event.interval and event.changes:
            raise BadEvidence("a gap that changes the tree concerns every interval")
        return
    elif isinstance(event, Baseline):
        raise BadEvidence("a baseline cannot stand inside an interval")
    elif isinstance(event, Granting):
        return
    if event.interval == commitment.interval:
        expect("the actor", commitment.actor, record.actor)
        if isinstance(event, Request) and event.outcome == "accepted":
            _check_accepted(event, record.time, rules, tally)


def _check_accepted(request: Request, time: str, rules: Rules, tally: Tally) -> None:
    rules.check_time(time)
    written = tally.bytes_written
    for count, change in enumerate(request.changes, tally.changes):
        rules.check_change(change, count, written)
        written += change.written


def _check_content(reader: _Reader, named: set[str]) -> None:
    hasher, claimed = sha256(), set()
    while True:
        piece = reader.read(Piece, "a content")
        claimed.add(piece.sha256)
        if not piece.data:
            break
        hasher.update(piece.data)
    if claimed != {hasher.hexdigest()}:
        raise BadEvidence(f"the content given for {piece.sha256} has another digest")
    if piece.sha256 not in named:
        raise BadEvidence(f"no record names the content {piece.sha256}, or it is given twice")
    named.remove(piece.sha256)
