"""The request for what a graph is drawn from, and the lines of its answer. Paths are absolute."""

from typing import Literal

from msgspec import Struct

from broker.protocol.names import Selector, Workspace
from journal.canonical import Count, Document, Time

# The run that was asked for; its parents and delegates; what `last` or `since` added; anybody else.
Role = Literal["chosen", "family", "history", "met"]


class AskGraph(Document, frozen=True, tag="graph"):
    """A stream of `Action` and `Participant`, in no order but that of one record's actions.

    `last` and `since` add the latest intervals of each of the family's workspaces: that many, or those opened since.
    """

    workspace: Workspace
    interval: Selector = ""
    last: Count | None = None
    since: Time | None = None


class Rival(Struct, frozen=True, gc=False):
    """The other side of a race: who had written `found`, where the agent knew only `read`."""

    agent: str
    read: str
    found: str | None


class Action(Struct, frozen=True, omit_defaults=True, gc=False, tag="action"):
    """A row of `show`. An agent is known by its run's first interval, or is `outside`."""

    chain: str
    record: int
    time: str
    agent: str
    op: str
    outcome: str
    # Empty where it names no resource. Of a connection, the host and port.
    path: str = ""
    # Where a rename leads, or the delegate.
    to: str = ""
    is_folder: bool = False
    # Nothing was at its destination.
    is_new: bool = False
    sha256: str | None = None
    reason: str = ""
    detail: str = ""
    rival: Rival | None = None
    # Of a gap: the request that it concerns, and the one agent.
    request: int | None = None
    concerns: str = ""
    # Those of its paths that are given only so that a version can be traced through them.
    traced: tuple[str, ...] = ()


class Participant(Struct, frozen=True, tag="participant"):
    id: str
    name: str
    actor: str
    role: Role
    # Whether all its actions are given.
    is_whole: bool
    status: str
    opened: str
    sealed: str | None
    parent: str | None
    workspaces: list[str]
    # For each chain, the first record of its window.
    starts: dict[str, int]
    # Its limits of claim, each with the places that it is about, where the launch names them.
    limits: dict[str, tuple[str, ...]]
