"""A graph, as `graph --json` prints it."""

from typing import Literal

from msgspec import Struct

from broker.protocol.graph import Action

# From an agent to a resource.
TOUCHES = ("read", "write", "connect", "denied")
EdgeKind = Literal["read", "write", "connect", "denied", "delegation", "read-after-write", "conflict"]
# What became of a conflict: the change was refused, it replaced the other's, or a displaced version was stored.
Ending = Literal["prevented", "lost", "displaced"]


class Agent(Struct, frozen=True):
    id: str
    name: str
    # The name, with the start of the id where that alone could be taken for another's.
    label: str
    role: str
    status: str = ""
    actor: str = ""
    parent: str | None = None
    is_whole: bool = True
    opened: str | None = None
    sealed: str | None = None
    workspaces: list[str] = []


class Resource(Struct, frozen=True):
    """Its id is an absolute path, or a host and port."""

    id: str
    kind: Literal["file", "folder", "host", "fold"]
    # Relative, where it lies in the workspace that was asked about.
    label: str
    agents: list[str]

    @property
    def is_shared(self) -> bool:
        return len(self.agents) > 1


class Edge(Struct, frozen=True, omit_defaults=True):
    """Between agents it leads from the parent, or from the one who wrote first, and `resource` is where they met."""

    kind: EdgeKind
    source: str
    target: str
    # How often it happened, and where in the graph's `actions` it did first.
    count: int
    order: int
    # The places in `actions` of all that shows it.
    actions: list[int]
    resource: str | None = None
    ending: Ending | None = None

    @property
    def place(self) -> str:
        """The resource that it is about. Empty for a delegation."""
        return self.target if self.kind in TOUCHES else self.resource or ""

    @property
    def agents(self) -> tuple[str, ...]:
        return (self.source,) if self.kind in TOUCHES else (self.source, self.target)


class Attribution(Struct, frozen=True):
    actions: int
    with_resource: int
    # None where there is no action.
    fraction: float | None
    # By operation.
    without: dict[str, int]

    def __str__(self) -> str:
        if not self.actions:
            return "No action was recorded"
        # Rounded down, so that only all is 100%.
        percent = f"{1000 * self.with_resource // self.actions / 10:g}%"
        rest = ", ".join(f"{count:,} {op}" for op, count in self.without.items())
        return f"{self.with_resource:,} of {self.actions:,} actions carry a resource ({percent})" + (
            f"; without one: {rest}" if rest else ""
        )


class Unseen(Struct, frozen=True):
    """A way by which agents can have met without an edge. `agents` are those of the graph that it is about."""

    channel: str
    what: str
    agents: list[str] = []
    places: list[str] = []


class Graph(Struct, frozen=True):
    interval: str
    workspace: str
    # What it was narrowed to.
    paths: list[str]
    attribution: Attribution
    unseen: list[Unseen]
    agents: list[Agent]
    resources: list[Resource]
    edges: list[Edge]
    actions: list[Action]
