"""What a client can send. No field here can set identity, time, root, nonce or key, and an unknown field is refused."""

from typing import Annotated, Literal

from msgspec import Meta

from broker.protocol.names import Selector, Workspace
from broker.protocol.operations import Operation
from journal.authority import Declared, Launch, Name, Patterns, Policy
from journal.canonical import Count, Digest, Document, Identifier
from journal.grants import Grants

MAX_OPERATIONS = 1000
MAX_SHARED = 16
MAX_FORWARDED = 32

RequestId = Annotated[str, Meta(max_length=128)]
Format = Literal["bundle", "observed-effect", "audit-record", "receipts"]


class Hello(Document, frozen=True, tag="hello"):
    version: Count


class Mount(Document, frozen=True, tag="mount"):
    """A mounted FUSE descriptor travels along. Until the `open` that follows, it shows only the `mount_points`."""

    workspace: Workspace
    mount_points: Patterns = ()


class Share(Document, frozen=True):
    workspace: Workspace
    policy: Policy


class Open(Document, frozen=True, tag="open"):
    """With `launch`, descriptors travel along: a pidfd of the waiting sandbox, the run's listening socket, the
    proxy's if it has hosts, and one for each forwarded port."""

    workspace: Workspace
    name: Name = "client"
    policy: Policy = Policy()
    declaration: Declared | None = None
    launch: Launch | None = None
    shared: Annotated[tuple[Share, ...], Meta(max_length=MAX_SHARED)] = ()
    # The broker keeps it only concealed.
    command: tuple[str, ...] = ()
    grants: Grants = ()
    # Of a delegate. The broker then takes all but the launch and the command from what it allowed.
    ticket: Digest | None = None


class Submit(Document, frozen=True, tag="submit"):
    """Changes that apply wholly or not at all. On a run's socket, `workspace` and `interval` are left out."""

    operations: Annotated[tuple[Operation, ...], Meta(min_length=1, max_length=MAX_OPERATIONS)]
    id: RequestId = ""
    workspace: Workspace | None = None
    interval: Selector = ""


class Seal(Document, frozen=True, tag="seal"):
    workspace: Workspace
    interval: Selector = ""


class Log(Document, frozen=True, tag="log"):
    workspace: Workspace
    limit: Count | None = None
    # Only those that were opened before this one.
    before: Selector = ""
    # In place of the latest: those of these that are the workspace's own.
    among: Annotated[tuple[Identifier, ...], Meta(max_length=1000)] | None = None
    # Only those that changed something at or below one of these.
    paths: Patterns = ()


class Show(Document, frozen=True, tag="show"):
    workspace: Workspace
    interval: Selector = ""
    reads: bool = True


class Export(Document, frozen=True, tag="export"):
    """`since` holds sizes of the log from which the bundle shall prove consistency."""

    workspace: Workspace
    interval: Selector = ""
    contents: bool = False
    since: Annotated[tuple[Count, ...], Meta(max_length=8)] = ()
    format: Format = "bundle"


class Cat(Document, frozen=True, tag="cat"):
    workspace: Workspace
    sha256: Digest


class Pins(Document, frozen=True, tag="trust"):
    pass


class Status(Document, frozen=True, tag="status"):
    pass


class Stop(Document, frozen=True, tag="stop"):
    pass


class Retire(Document, frozen=True, tag="retire"):
    workspace: Workspace


class Rotate(Document, frozen=True, tag="rotate"):
    pass


class Check(Document, frozen=True, tag="fsck"):
    """Without a workspace, all that the peer may read."""

    workspace: Workspace | None = None


class Prove(Document, frozen=True, tag="prove"):
    since: Annotated[tuple[Count, ...], Meta(max_length=16)] = ()


class ReadTile(Document, frozen=True, tag="tile"):
    """Level -1 holds the leaves themselves."""

    level: Annotated[int, Meta(ge=-1, le=7)]
    number: Count
    width: Annotated[int, Meta(ge=1, le=256)]


class AwaitErrands(Document, frozen=True, tag="errands"):
    """Answered once the log's size or the settings differ from these."""

    size: Count | None = None
    generation: Count = 0


class Cosign(Document, frozen=True, tag="cosign"):
    """A witness's answer for the checkpoint of `size`, or why there is none."""

    witness: str
    size: Count = 0
    lines: str = ""
    problem: Annotated[str, Meta(max_length=500)] = ""
