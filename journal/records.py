"""The entries of a workspace's hash chain."""

from typing import Literal

from journal.canonical import Count, Digest, Document, Identifier, Time
from journal.entries import Change, Entry
from journal.grants import Grant, Under

OUTSIDE = "outside"

Outcome = Literal["accepted", "denied", "replayed", "dropped"]
GapReason = Literal[
    "outside-change",
    "outside-touch",
    "git-index-refresh",
    "conflict",
    "events-lost",
    "unwatched",
    "unobserved",
    "mount",
    "stalled",
    "stopped",
    "history-lost",
    "crash",
    "sync-failed",
    "storage-failed",
    "no-room",
    "journal-cut",
    "unapplied",
    "run-lost",
    "withdrawn",
]
# After one of these the broker's own channel may have lost something.
INCOMPLETE_REASONS: frozenset[GapReason] = frozenset(
    {"crash", "sync-failed", "storage-failed", "no-room", "journal-cut", "unapplied", "run-lost", "withdrawn"}
)


class Peer(Document, frozen=True, gc=False):
    """The connecting process as the kernel reported it. The kernel withholds another user's executable."""

    uid: Count
    gid: Count
    pid: Count
    executable: str | None


class Asked(Document, frozen=True):
    """An operation that had no effect, in the client's own words."""

    op: str
    path: str
    to: str = ""
    sha256: Digest | None = None


class Race(Document, frozen=True):
    """The actor set out to replace `path`, of which it knew the version `read`. Another had written `found` since."""

    path: str
    read: Digest
    # None while that version was still being written.
    found: Digest | None
    # Who wrote it: an actor, their interval, and the record if there is one.
    actor: str
    interval: Identifier | None = None
    record: Count | None = None


class Request(Document, frozen=True, gc=False, tag="request"):
    interval: Identifier
    peer: Peer
    outcome: Outcome
    digest: Digest
    id: str = ""
    changes: tuple[Change, ...] = ()
    asked: tuple[Asked, ...] = ()
    reason: str = ""
    detail: str = ""
    # The record whose result a replay returned.
    first: Count | None = None
    # Of an undo: the records that it takes back, in runs from a first to a last.
    reverses: tuple[tuple[Count, Count], ...] = ()
    # A denied request prevented these lost updates. An accepted one made them.
    races: tuple[Race, ...] = ()
    under: tuple[Under, ...] = ()


class Gap(Document, frozen=True, tag="gap"):
    """Something that did not pass through the broker, or that the broker cannot vouch for."""

    reason: GapReason
    changes: tuple[Change, ...] = ()
    paths: tuple[str, ...] = ()
    detail: str = ""
    # The one interval that it concerns. Without it, it concerns all that are open.
    interval: Identifier | None = None
    # The accepted request that it concerns.
    record: Count | None = None
    # What the broker took out of the tree and stored.
    saved: Entry | None = None
    # Where it is a span of time: its start. It ends with the record's own time.
    since: Time | None = None


class Baseline(Document, frozen=True, tag="baseline"):
    """A scan found this record's root while no interval was open."""


class Reads(Document, frozen=True, tag="reads"):
    """Versions that a run opened for the first time, each as path and digest."""

    interval: Identifier
    peer: Peer
    files: tuple[tuple[str, Digest], ...]


class Connection(Document, frozen=True, tag="connection"):
    """A run asked for a connection. `address` is where it was made to, or would have been."""

    interval: Identifier
    host: str
    port: Count
    outcome: Literal["allowed", "refused"]
    address: str = ""
    detail: str = ""


class Delegation(Document, frozen=True, tag="delegation"):
    """A run was allowed to start a delegate, whose first interval is `delegate`. A refusal is a denied request."""

    interval: Identifier
    peer: Peer
    delegate: Identifier
    name: str


class Granting(Document, frozen=True, tag="grant"):
    """A grant for this workspace was issued or revoked."""

    grant: Identifier
    peer: Peer
    # Left out, it is a revocation.
    terms: Grant | None = None


Event = Request | Gap | Baseline | Reads | Connection | Delegation | Granting


class Record(Document, frozen=True, gc=False):
    seq: Count
    # A reader works this and `root` out and compares them, so their spelling needs no check.
    prev: str
    time: Time
    actor: str
    actor_prev: Digest | None
    root: str
    event: Event

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.event.changes if isinstance(self.event, (Request, Gap)) else ()
