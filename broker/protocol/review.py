"""The requests and replies for looking back and for undoing. Paths are those of the interval's own workspace."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker.protocol.graph import AskGraph
from broker.protocol.names import Selector, Workspace
from journal.authority import Name, Patterns, Policy
from journal.canonical import Count, Digest, Document
from journal.entries import Entry
from journal.records import Peer

NOT_STORED = 2**64 - 1

MAX_CONTENTS = 1000
MAX_MERGES = 1000
OnConflict = Literal["stop", "merge", "skip", "force"]


class Selection(Document, frozen=True):
    """Accepted changes: those of one run, or of every interval by one name, or all after a record."""

    workspace: Workspace
    interval: Selector = ""
    agent: Name | None = None
    after: Count | None = None
    # Only these paths of the first workspace, and what lies below them.
    paths: Patterns = ()


class AskChanges(Document, frozen=True, tag="changes"):
    """A stream of `Net`, or with `steps` of `Step`."""

    selection: Selection
    steps: bool = False


class AskVersions(Document, frozen=True, tag="versions"):
    """A stream of `Step` for one path, newest first, by anybody."""

    workspace: Workspace
    path: str
    before: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class AskTree(Document, frozen=True, tag="tree"):
    """A stream of `Placed`: the tree before an interval, after it, or after a record. With `paths`, just those."""

    workspace: Workspace
    interval: Selector = ""
    when: Literal["before", "after"] | Count = "after"
    paths: tuple[str, ...] | None = None


class AskContents(Document, frozen=True, tag="contents"):
    """For each, the stream has its size in eight bytes and then its bytes, or `NOT_STORED`, which is all ones."""

    workspace: Workspace
    interval: Selector
    digests: Annotated[tuple[Digest, ...], Meta(max_length=MAX_CONTENTS)]


class AskRows(Document, frozen=True, tag="rows"):
    """A stream of rows, of the records from `first` on. Without it there are none. The reply says where to go on."""

    workspace: Workspace
    first: Count | None = None


class Merged(Document, frozen=True):
    workspace: str
    path: str


class Undo(Document, frozen=True, tag="undo"):
    """A stream of `UndoPlan`, one for each workspace. With the digests of those plans, it also carries them out.

    A stream follows the request for each of `merged`.
    """

    selection: Selection
    on_conflict: OnConflict = "stop"
    policy: Policy = Policy()
    plans: tuple[Digest, ...] | None = None
    merged: Annotated[tuple[Merged, ...], Meta(max_length=MAX_MERGES)] = ()


LookingBack = AskChanges | AskVersions | AskTree | AskContents | AskRows | AskGraph | Undo


class Scope(Struct, frozen=True):
    """One workspace of a selection. `interval` is the first that it covers there."""

    workspace: str
    interval: str


class Selected(Struct, frozen=True):
    scopes: list[Scope]
    description: str


class Step(Struct, frozen=True, omit_defaults=True):
    """What one record did to one path. A folder's rename is a step for each path in it, at either end."""

    record: int
    time: str
    path: str
    before: Entry | None = None
    after: Entry | None = None
    # For the two ends of a rename.
    source: str = ""
    target: str = ""
    # None for an outside change.
    interval: str | None = None
    agent: str = ""
    peer: Peer | None = None
    scope: int = 0


class Net(Struct, frozen=True, omit_defaults=True):
    """What a selection made of one path. `origin` is where that file was before, if it was moved."""

    path: str
    before: Entry | None = None
    after: Entry | None = None
    origin: str = ""
    # Somebody else changed it between two of the selection's changes.
    is_mixed: bool = False
    scope: int = 0


class Placed(Struct, frozen=True, array_like=True):
    """The first has no path, and holds the root in place of a digest."""

    path: str
    entry: Entry


class NextRecord(Struct, frozen=True):
    first: int


class Conflict(Struct, frozen=True):
    """For a merge, `turns` holds each pair of versions that the selection went between, oldest first."""

    path: str
    why: str
    now: Entry | None
    turns: list[tuple[Entry | None, Entry | None]]
    can_merge: bool = False


class Branch(Struct, frozen=True):
    name: str
    before: str | None
    after: str | None


class GitFolder(Struct, frozen=True):
    """It is taken back whole, or else left whole for the reason given."""

    path: str
    left_because: str
    branches: list[Branch]


class Dependent(Struct):
    """A later interval that read or changed what the undo takes away."""

    interval: str
    agent: str
    read: list[str] = []
    changed: list[str] = []
    changes: int = 0


class UndoPlan(Struct):
    workspace: str
    # Of the chain, for asking about contents.
    interval: str
    # Each goes from what is there now to what will be.
    changes: list[Net] = []
    conflicts: list[Conflict] = []
    # Folders that stay, since they hold somebody else's work.
    kept: list[str] = []
    # Paths whose earlier bytes are not stored.
    missing: list[str] = []
    git: list[GitFolder] = []
    dependents: list[Dependent] = []
    digest: str = ""
    # Once it is carried out: the interval that did it.
    done_in: str | None = None
