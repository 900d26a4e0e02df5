"""The two signed ends of an interval, and the tally of the records between them."""

from typing import Literal

import msgspec

from journal.authority import Authority
from journal.canonical import Count, Digest, Document, Identifier, Signature, Time, encode
from journal.chain import ChainHead
from journal.records import INCOMPLETE_REASONS, Gap, GapReason, Peer, Record, Request

# A seal stays small: it names this many paths or actors, and the records name them all.
MAX_EXAMPLES = 20

Status = Literal["complete", "incomplete"]

LIMITS_OF_CLAIM = {
    "intent": "that the changes are correct, safe or what anyone asked for",
    "reads": "what the agent read",
    "other-channels": "anything about the agent's output, or about places outside the workspace",
    "host": "that the kernel, root and the broker's user were honest",
    "clock": "that times are true: they are the broker's clock",
    "witness": "that the broker showed everyone the same log: no witness signed it",
    "unstamped-edits": "that no outside write through a lasting shared mapping came and went without a change time",
    "launch": "that the launch configuration and the executable's digest are true: the launcher reported them",
    "confinement": "that the client had no other way to the workspace: it was not confined",
    "custody": "that the user could not have signed this too: the key is in the user's own custody",
}


class Confinement(Document, frozen=True):
    """What the broker read from the kernel about a sandbox before its agent was released."""

    namespaces: tuple[str, ...]
    capabilities: Literal["none"]
    workspace: Literal["read-only"]
    network: Literal["none"]


class Commitment(Document, frozen=True):
    interval: Identifier
    nonce: Digest
    time: Time
    chain: ChainHead
    before_root: Digest
    authority: Authority
    actor: str
    opener: Peer
    broker_uid: Count
    ownership: Literal["personal", "guarded"]
    confinement: Confinement | None
    # Where the workspace lies in the chain's tree, if it joined an enclosing one.
    prefix: str
    # Over `prior_commitment_bytes`. An Observed Effect statement needs it to exist before the interval opens.
    prior_signature: Signature

    @property
    def custody(self) -> Literal["user", "separate"]:
        return "user" if self.authority.principal in (self.broker_uid, 0) else "separate"

    @property
    def limits_of_claim(self) -> tuple[str, ...]:
        spared = {"confinement" if self.confinement else "launch", "custody" if self.custody == "separate" else ""}
        return tuple(limit for limit in LIMITS_OF_CLAIM if limit not in spared)


def prior_commitment_bytes(authority: Authority, before_root: str, interval: str, nonce: str) -> bytes:
    return encode(
        {"authorityDigest": authority.digest, "beforeRoot": before_root, "intervalId": interval, "witnessNonce": nonce}
    )


class Counts(msgspec.Struct, forbid_unknown_fields=True):
    """The interval's own requests. `attempted` is the sum of the others."""

    attempted: Count = 0
    accepted: Count = 0
    denied: Count = 0
    replayed: Count = 0
    dropped: Count = 0
    unresolved: Count = 0


class GapSummary(msgspec.Struct, forbid_unknown_fields=True):
    """All gap records of one reason, with the first few paths that they name."""

    reason: GapReason
    records: Count
    first: Count
    paths: list[str]


class Tally(msgspec.Struct, forbid_unknown_fields=True):
    """What a window's records add up to for one interval."""

    counts: Counts = msgspec.field(default_factory=Counts)
    changes: Count = 0
    bytes_written: Count = 0
    gaps: list[GapSummary] = []
    # Who else changed the tree through the broker.
    other_actors: list[str] = []

    @property
    def status(self) -> Status:
        return "incomplete" if any(gap.reason in INCOMPLETE_REASONS for gap in self.gaps) else "complete"

    def add(self, interval: str, record: Record) -> None:
        event = record.event
        if isinstance(event, Gap):
            if event.interval in (None, interval):
                self._add_gap(event, record.seq)
        elif isinstance(event, Request):
            if event.interval == interval:
                self._add_request(event)
            elif event.changes:
                _add_new(self.other_actors, record.actor)

    def _add_request(self, request: Request) -> None:
        counts = self.counts
        counts.attempted += 1
        setattr(counts, request.outcome, getattr(counts, request.outcome) + 1)
        self.changes += len(request.changes)
        for change in request.changes:
            self.bytes_written += change.written

    def _add_gap(self, gap: Gap, seq: int) -> None:
        if gap.reason == "unapplied" and gap.record is not None:
            self.counts.accepted -= 1
            self.counts.unresolved += 1
        summary = next((known for known in self.gaps if known.reason == gap.reason), None)
        if summary is None:
            self.gaps.append(summary := GapSummary(gap.reason, 0, seq, []))
        summary.records += 1
        for path in (*gap.paths, *(change.path for change in gap.changes)):
            _add_new(summary.paths, path)


def _add_new(examples: list[str], example: str) -> None:
    if len(examples) < MAX_EXAMPLES and example not in examples:
        examples.append(example)


class Seal(Document, frozen=True):
    interval: Identifier
    commitment: Digest
    time: Time
    chain: ChainHead
    after_root: Digest
    status: Status
    tally: Tally
    does_not_assert: tuple[str, ...]
