"""What the broker answers. A reply is `{"ok": ...}` or `{"error": ...}`; clients pass over fields they do not know."""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from journal import errors
from journal.authority import Authority
from journal.coverage import Coverage, Verdict, verdict_of_all
from journal.grants import Under
from journal.intervals import Confinement, Counts, GapSummary
from journal.records import Peer, Race

T = TypeVar("T")

# The reason given for a request that cannot be parsed. The broker then closes the connection.
MALFORMED = "malformed"


class Welcome(Struct, frozen=True):
    """`workspace` and `interval` are set on a run's socket."""

    version: int
    workspace: str | None = None
    interval: str | None = None
    # The run's other workspaces, and their intervals.
    shared: dict[str, str] = {}


class Result(Struct, frozen=True):
    """Of an accepted request. A retry returns the first result, with `replayed` set."""

    interval: str
    record: int
    root: str
    # Of each write in the request, in order.
    sha256: tuple[str, ...]
    replayed: bool = False
    # Paths where somebody's newer bytes were displaced. They are stored, and a gap names their digest.
    conflicts: tuple[str, ...] = ()


class Summary(Struct, frozen=True):
    id: str
    workspace: str
    name: str
    actor: str
    status: Literal["open", "complete", "incomplete"]
    opened: str
    sealed: str | None
    before_root: str
    after_root: str | None
    counts: Counts
    gaps: list[GapSummary]
    other_actors: list[str]
    authority: Authority
    confinement: Confinement | None
    custody: str
    does_not_assert: tuple[str, ...]
    coverage: Coverage
    # Of the whole run. While the interval is open it is never `clean`.
    verdict: Verdict
    # Whether a quorum has cosigned the seal. None where the broker has no witness.
    witnessing: Literal["witnessed", "unwitnessed"] | None = None
    versions_read: int = 0
    connections_made: int = 0
    connections_refused: int = 0
    # Of a run with several workspaces: the ids of all its intervals, and the summaries of the others.
    run: tuple[str, ...] = ()
    shared: "tuple[Summary, ...]" = ()

    def with_shared(self, others: "Sequence[Summary]") -> "Summary":
        """A run is complete only if all of it is."""
        is_whole = len(others) + 1 >= len(self.run) and all(other.status == "complete" for other in others)
        status = "incomplete" if self.status == "complete" and not is_whole else self.status
        verdicts = [self.verdict, *(other.verdict for other in others)]
        verdict = verdict_of_all(verdicts if is_whole else [*verdicts, "not_established"])
        witnessing = "unwitnessed" if any(other.witnessing == "unwitnessed" for other in others) else self.witnessing
        return replace(self, status=status, verdict=verdict, witnessing=witnessing, shared=tuple(others))


class Row(Struct, frozen=True, omit_defaults=True):
    """One change, attempt or gap of an interval. Or a `read`, `connect`, `delegate`, `grant` or `revoke`."""

    record: int
    time: str
    op: str
    path: str
    outcome: str
    agent: str
    actor: str
    to: str | None = None
    sha256: str | None = None
    size: int | None = None
    mode: str | None = None
    target: str | None = None
    replaced: str | None = None
    reason: str | None = None
    detail: str | None = None
    interval: str | None = None
    peer: Peer | None = None
    # The types of the entry that the path holds afterwards, and of the one that it held.
    type: str | None = None
    was: str | None = None
    was_mode: str | None = None
    # Set for a run's other workspaces.
    workspace: str | None = None
    # Of a gap that is a span of time: its start.
    since: str | None = None
    # In the first row of an undo: the records that it takes back, in runs from a first to a last.
    reverses: tuple[tuple[int, int], ...] | None = None
    # Why the bytes that it wrote, or those that it replaced, are no longer stored.
    gone: str | None = None
    replaced_gone: str | None = None
    # The lost update that a denial prevented, or that an accepted change made.
    race: Race | None = None
    under: tuple[Under, ...] | None = None


class WitnessStatus(Struct, frozen=True):
    name: str
    # How much of the log it has cosigned.
    size: int
    problem: str


class Errands(Struct, frozen=True):
    """For the courier. Each witness is its key, its address and how much it has cosigned."""

    size: int
    # It changes with the settings.
    generation: int
    witnesses: list[tuple[str, str, int]]
    seconds: float
    publish: str | None


class BrokerStatus(Struct, frozen=True):
    pid: int
    uid: int
    key: str
    build: str
    started: str
    embedded: bool
    health: Literal["ok", "degraded"]
    problems: list[str]
    log_size: int
    witnesses: list[WitnessStatus]
    open_intervals: int
    connections: int
    # What its disk has left, beside the reserve. All that follows counts from the broker's start.
    free_bytes: int
    stored_bytes: int
    requests: dict[str, int]
    gaps: dict[str, int]
    sealed: dict[str, int]
    closed_connections: dict[str, int]


class Checked(Struct):
    """What `fsck` found in one workspace. `differences` are the paths that are not as the last record says."""

    workspace: str
    owner: int | None = None
    intervals: int = 0
    records: int = 0
    contents: int = 0
    # Those that were collected or purged.
    gone: int = 0
    problems: list[str] = []
    unchecked: list[str] = []
    differences: list[str] = []


class Progress(Struct):
    """What the broker has hashed while it opens an interval."""

    files: int = 0
    bytes: int = 0


class Done(Struct, frozen=True):
    pass


class Failure(Struct, frozen=True, omit_defaults=True):
    kind: str
    message: str
    reason: str = ""
    record: int | None = None
    paths: tuple[str, ...] = ()

    @classmethod
    def of(cls, error: errors.ObserverError) -> "Failure":
        if isinstance(error, errors.Denied):
            return cls(error.kind, str(error), error.reason, error.record)
        return cls(error.kind, str(error), paths=error.paths if isinstance(error, errors.Exposed) else ())

    def as_error(self) -> errors.ObserverError:
        if self.kind == errors.Denied.kind:
            return errors.Denied(self.reason, self.message, self.record)
        if self.kind == errors.Exposed.kind:
            return errors.Exposed(self.message, self.paths)
        return _PLAIN_ERRORS.get(self.kind, errors.ObserverError)(self.message)


_PLAIN_ERRORS = {
    error.kind: error
    for error in (
        errors.WrongCall,
        errors.Refused,
        errors.Damaged,
        errors.BadEvidence,
        errors.Busy,
        errors.OutcomeUnknown,
        errors.Undecidable,
    )
}


class Reply(Struct, Generic[T], frozen=True, omit_defaults=True):
    ok: T | None = None
    error: Failure | None = None
    progress: Progress | None = None
