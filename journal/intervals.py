"""The two signed ends of an interval, and the tally of the records between them."""

from typing import Literal

import msgspec

from journal.authority import Access, Authority, Network
from journal.canonical import Count, Digest, Document, Identifier, Signature, Time, encode
from journal.chain import ChainHead
from journal.records import INCOMPLETE_REASONS, Connection, Gap, GapReason, Peer, Reads, Record, Request

# A seal stays small: it names this many paths or actors, and the records name them all.
MAX_EXAMPLES = 20

Status = Literal["complete", "incomplete"]

LIMITS_OF_CLAIM = {
    "intent": "that the changes are correct, safe or what anyone asked for",
    "reads": "what the agent read",
    "unfinished-bytes": "anything about bytes that lived only in a shared mapping or in a file without a name, "
    "or that were overwritten before their file was closed or opened a second time",
    "host-sockets": "that the agent reached no socket that the host made in the workspace after the launch",
    "late-writes": "anything about what is written, after the seal, to a file that the broker replaced",
    "scratch": "anything about the scratch folders: they are not observed",
    "returned-state": "anything about the agent's credentials and history that went back to the host",
    "traffic": "what was sent over the recorded connections",
    "network": "anything about the network: it was open, and not observed",
    "other-channels": "anything about the agent's output, or about places outside the workspace",
    "host": "that the kernel, root and the broker's user were honest",
    "clock": "that times are true: they are the broker's clock",
    "witness": "that the broker showed everyone the same log: only independent witnesses can",
    "unstamped-edits": "that no outside write through a lasting shared mapping came and went without a change time",
    "launch": "that the launch configuration and the executable's digest are true: the launcher reported them",
    "confinement": "that the client had no other way to the workspace: it was not confined",
    "custody": "that the user could not have signed this too: the key is in the user's own custody",
}


class Confinement(Document, frozen=True):
    """What the broker read from the kernel about a sandbox before its agent was released."""

    namespaces: tuple[str, ...]
    capabilities: Literal["none"]
    workspace: Access
    network: Network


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
    # Of a run with several workspaces: all its intervals, in order.
    run: tuple[Identifier, ...] = ()

    @property
    def whole_run(self) -> tuple[str, ...]:
        """Its run's intervals, or just itself. The first names the agent: all of a user's clients share one actor."""
        return self.run or (self.interval,)

    @property
    def chain_path(self) -> str:
        """The folder at the top of the chain's tree."""
        return self.authority.workspace.removesuffix(f"/{self.prefix}" if self.prefix else "")

    @property
    def custody(self) -> Literal["user", "separate"]:
        return "user" if self.authority.principal in (self.broker_uid, 0) else "separate"

    @property
    def limits_of_claim(self) -> tuple[str, ...]:
        launch, confinement = self.authority.launch, self.confinement
        in_view = confinement and confinement.workspace == "view"
        applies = {
            "reads": not in_view,
            "unfinished-bytes": in_view,
            "host-sockets": confinement and not in_view,
            "scratch": launch and launch.scratch,
            "returned-state": launch and launch.returns,
            "traffic": confinement and confinement.network == "proxy",
            "network": confinement and confinement.network == "open",
            "launch": confinement,
            "confinement": not confinement,
            "custody": self.custody == "user",
        }
        return tuple(limit for limit in LIMITS_OF_CLAIM if applies.get(limit, True))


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
    reads: Count = 0
    connections: Count = 0
    refused_connections: Count = 0

    @property
    def status(self) -> Status:
        return "incomplete" if any(gap.reason in INCOMPLETE_REASONS for gap in self.gaps) else "complete"

    def add(self, interval: str, record: Record) -> None:
        event = record.event
        if isinstance(event, Request):
            if event.interval == interval:
                self._add_request(event)
            elif event.changes:
                _add_new(self.other_actors, record.actor)
        elif isinstance(event, Gap):
            if event.interval in (None, interval):
                self._add_gap(event, record.seq)
        elif isinstance(event, Reads) and event.interval == interval:
            self.reads += len(event.files)
        elif isinstance(event, Connection) and event.interval == interval:
            self.connections += event.outcome == "allowed"
            self.refused_connections += event.outcome == "refused"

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
