"""The privilege seam: all that the keeper can ask of a worker, and all that a view can ask of the keeper.

Only plain data and descriptors cross it, and the calls are few and coarse, so the worker can be another process that
runs with a user's own permissions. The worker reports what it sees; the keeper alone turns that into records.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, NewType, Protocol

from msgspec import Struct

from broker.protocol.operations import Operation
from broker.protocol.replies import Progress
from isolation.inspection import Claim
from journal.entries import Change, Entry
from journal.intervals import Commitment, Confinement
from journal.mandates import Standing
from journal.records import Peer
from journal.storage.deltas import Delta

# What the broker displaces waits under such a name at the top of the workspace until its bytes are known to be stored.
ASIDE_PREFIX = ".observer-aside-"

# The reason with which a view hands in the bytes of a file that somebody else took away.
DISPLACED = "displaced"
# The reason for refusing a change that would lose an update.
STALE = "stale"

Descriptor = NewType("Descriptor", int)
# Small contents travel as bytes, and large ones as a descriptor that stays the sender's.
Content = bytes | int | Delta


class WorkerLost(Exception):
    """The process beyond the seam has ended, cannot be started or cannot be understood."""


class Listing(Struct):
    """News about one folder. A `complete` one names all that the folder holds."""

    folder: str
    complete: bool
    entries: dict[str, Entry | None] = {}
    # Names whose change time moved, or that the watch reported, whatever they hold now.
    touched: list[str] = []
    # Git indexes that changed and still stage the same files.
    refreshed: list[str] = []


class Blindness(Struct):
    reason: Literal["events-lost", "unwatched", "unobserved", "mount", "stalled"]
    detail: str
    paths: tuple[str, ...] = ()
    since: str | None = None


class Findings(Struct):
    """A folder's listing comes before those of the folders in it."""

    listings: list[Listing] = []
    blind: list[Blindness] = []
    # The workspace's path no longer leads to the folder that was attached.
    moved: bool = False
    # Those of the paths asked about that a view is about to replace, each with its interval.
    reserved: dict[str, str] = {}
    # These three come from a rescan only.
    opaque: list[str] = []
    endpoints: list[str] = []
    # Files that somebody went on writing to after they were replaced: path, and a descriptor for the keeper to close.
    orphans: list[tuple[str, int]] = []


class Step(Struct):
    """`near` is the deepest folder above the change that the real tree holds already."""

    change: Change
    near: str
    content: Content | None = None


class Aside(Struct):
    """Unexpected bytes that were taken from `path` and now wait under `name`."""

    name: str
    path: str


class Applied(Struct):
    """With a `failure`, the steps were taken back."""

    failure: str = ""
    asides: list[Aside] = []


class Sighting(Struct):
    entry: Entry
    inode: int
    modified_ns: int
    changed_ns: int


class Denial(Struct):
    reason: str
    message: str


class Intent(Struct, tag=True):
    """Changes that a process made in a view. With a `denial`, the view has refused them already."""

    peer: Peer
    operations: list[Operation]
    contents: list[Content] = []
    denial: Denial | None = None
    # The process has been told that they succeeded.
    promised: bool = False
    # Of the contents, where the view has hashed them. They are all the same: one file's, under each of its names.
    sha256: str | None = None
    # For the paths that it replaces, the versions that the run has read.
    basis: dict[str, str] | None = None


class Opened(Struct, tag=True):
    """Versions that a process read, as path and digest."""

    peer: Peer
    files: list[tuple[str, str]]


class Recorder(Protocol):
    """One interval, as its view reaches it. Paths are the workspace's own."""

    def submit(self, items: Sequence[Intent | Opened]) -> list[Denial | None]:
        """Returns once they are durable and applied."""

    def look(self, paths: Collection[str]) -> None:
        """Record what others have done to these paths, and what the watch has reported."""

    def room(self) -> int:
        """How many more bytes the keeper would store."""

    def standing(self) -> Standing: ...


class Worker(Protocol):
    """What the user's permissions or the disk refuse is an `OSError`."""

    def turn(self) -> AbstractContextManager[object]:
        """Held around the calls that belong together. A view takes it too, to see the tree at rest."""

    def was_replaced(self) -> bool:
        """Whether, since the last call, a new worker that knows nothing has taken this one's place."""

    def hashed(self) -> Progress:
        """What the latest rescan has hashed so far. It needs no turn."""

    def prompt_descriptor(self) -> int:
        """Becomes readable when `look` may have news."""

    def attach(self) -> None:
        """Open the workspace's path anew."""

    def detach(self) -> None:
        """Stop watching and let go of the workspace."""

    def close(self) -> None: ...

    def is_in_place(self) -> bool:
        """Whether the workspace's path still leads to the folder that was attached."""

    def is_quiet(self) -> bool:
        """Whether the watch has nothing for the next look."""

    def rescan(self, *, complete: bool) -> Findings:
        """Compare every entry with what was last reported, and watch every folder."""

    def look(self, paths: Collection[str]) -> Findings:
        """The same for these paths, the folders above them and whatever the watch reported."""

    def survey(self) -> Findings:
        """Read the whole tree afresh, trusting and changing no cache."""

    def distrust(self, path: str) -> None:
        """Have the next look read this file again, whatever its times say."""

    def sight(self, path: str) -> Sighting | None:
        """What the path holds now, read afresh."""

    def read(self, path: str) -> Descriptor:
        """A descriptor of a regular file, which the caller closes."""

    def stage(self, steps: Sequence[Step], modified_ns: int, *, later: bool = False) -> int:
        """Do all that can fail without changing the tree, or with `later` leave it to `apply`. Tickets count from 0."""

    def stage_more(self, ticket: int, steps: Sequence[Step]) -> None:
        """Further steps of the same request, whose contents would not all fit in memory."""

    def unstage(self, ticket: int) -> None: ...

    def apply(self, tickets: Sequence[int]) -> list[Applied]: ...

    def abandon(self) -> None:
        """Forget all that is staged."""

    def leftovers(self) -> list[Aside]:
        """What an interrupted `apply` left aside."""

    def discard(self, aside: Aside) -> None: ...

    def sync(self) -> None:
        """Make all that was applied durable."""

    def dump_cache(self) -> bytes | None:
        """The stat cache, if it has changed since the last call."""

    def load_cache(self, data: bytes) -> bool: ...


class FolderFacts(Struct):
    is_writable: bool
    # Only where it was asked for: a path in it that another user can change.
    open_to_others: str | None


class Port(NamedTuple):
    """A listening socket in a sandbox. It leads to the proxy, or to one port of this machine."""

    listener: Descriptor
    forward_to: int | None


# Takes host, port, address and, for a refusal, the reason. True once that is durable.
Note = Callable[[str, int, str, str], bool]


class MountedView(Protocol):
    def activate(self, worker: Worker, recorder: Recorder, commitment: Commitment) -> None: ...

    def settle(self, peer: Peer, asked: list[str], written: dict[str, str | None]) -> dict[str, str]:
        """Returns once the view's changes are committed, and the kernel has dropped what others changed.

        `written` are the versions that the run has made by socket. The result is an `Intent.basis` for `asked`.
        """

    def stop(self) -> str:
        """Commit all that is left. Returns why something that the agent was told may not have been recorded."""


class RunningProxy(Protocol):
    def stop(self) -> None: ...


class WorkerSide(Protocol):
    """All that is done with one user's permissions. Only `worker` never blocks. Descriptors stay the caller's."""

    def worker(self, workspace: str) -> Worker: ...

    def folder(self, path: str, guarded: bool) -> FolderFacts: ...

    def inspect(self, pid: int, launcher: int, claim: Claim) -> Confinement: ...

    def view(self, device: int, owner: Peer, mount_points: list[str]) -> MountedView: ...

    def proxy(self, ports: Sequence[Port], hosts: Sequence[str], note: Note) -> RunningProxy: ...
