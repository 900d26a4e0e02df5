"""What the broker answers. A reply is `{"ok": ...}` or `{"error": ...}`; clients pass over fields they do not know."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from journal import errors
from journal.authority import Authority
from journal.intervals import Confinement, Counts, GapSummary
from journal.records import Peer

T = TypeVar("T")

# The reason given for a request that cannot be parsed. The broker then closes the connection.
MALFORMED = "malformed"


class Welcome(Struct, frozen=True):
    """`workspace` and `interval` are set on a run's socket."""

    version: int
    workspace: str | None = None
    interval: str | None = None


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


class Row(Struct, frozen=True, omit_defaults=True):
    """One change, attempt or gap of an interval. `outcome` is a count's name, or `outside` or `gap`."""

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


class BrokerStatus(Struct, frozen=True):
    pid: int
    uid: int
    key: str
    build: str
    started: str
    embedded: bool
    log_size: int
    open_intervals: int
    connections: int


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
    for error in (errors.WrongCall, errors.Refused, errors.Damaged, errors.Busy, errors.OutcomeUnknown)
}


class Reply(Struct, Generic[T], frozen=True, omit_defaults=True):
    ok: T | None = None
    error: Failure | None = None
