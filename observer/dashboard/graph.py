"""An interval's graph as the page draws it, and the records behind any one of its edges."""

from hashlib import blake2b

import msgspec
from msgspec import Struct

from broker.protocol.graph import Action, AskGraph
from journal.errors import Refused
from journal.paths import below
from observer.cli.output import listed
from observer.client.blocking import Client
from observer.dashboard.activity import Event, milliseconds
from observer.graph.building import graph_of
from observer.graph.model import TOUCHES, Edge
from observer.graph.picture import picture_of, standing

# Of a longer edge, the page gets half as many from each end.
MAX_SERVED_RECORDS, MAX_REPORTED_RECORDS = 100_000, 200


class Node(Struct, frozen=True):
    label: str
    # An agent's role, or a resource's kind.
    kind: str
    note: str
    depth: int = 0
    is_shared: bool = False


class Link(Struct, frozen=True, omit_defaults=True):
    """Its ends are places in the lists of nodes. Only the target of a touch is a resource."""

    key: str
    kind: str
    source: int
    target: int
    count: int
    text: str
    resource: str = ""


class Drawing(Struct, frozen=True):
    agents: list[Node]
    resources: list[Node]
    # In the order in which each first happened.
    edges: list[Link]
    attribution: str
    fraction: float | None
    unseen: list[str]


class Records(Struct, frozen=True):
    events: list[Event]
    left_out: int


class Drawn:
    def __init__(self, workspace: str, client: Client, interval: str) -> None:
        self._picture = picture = picture_of(graph_of(client, AskGraph(workspace, interval)))
        self._edges = {_key(edge): edge for edge in picture.edges}
        self._places = {
            node: place for nodes in (picture.agents, picture.resources) for place, node in enumerate(nodes)
        }
        self.drawing = Drawing(
            [
                Node(each.label, each.role, picture.folds.get(each.id) or standing(each), picture.depth(each))
                for each in picture.agents.values()
            ],
            [
                Node(each.label, each.kind, picture.folds.get(each.id, ""), is_shared=each.is_shared)
                for each in picture.resources.values()
            ],
            [self._link(key, edge) for key, edge in self._edges.items()],
            str(picture.graph.attribution),
            picture.graph.attribution.fraction,
            list(picture.unseen()),
        )

    def _link(self, key: str, edge: Edge) -> Link:
        picture, ends = self._picture, (self._places[edge.source], self._places[edge.target])
        if edge.kind in TOUCHES:
            text, resource = f"{picture.agents[edge.source].label}: {edge.kind}", picture.resources[edge.target].label
        else:
            text, resource = picture.meeting(edge), listed(picture.where(edge))
        return Link(key, edge.kind, *ends, edge.count, text, resource)

    def records(self, key: str, most: int = MAX_SERVED_RECORDS) -> Records:
        if key not in self._edges:
            raise Refused("the graph has moved on from this edge")
        numbers = self._edges[key].actions
        kept = numbers if len(numbers) <= most else numbers[: most // 2] + numbers[-(most // 2) :]
        return Records([self._event(self._picture.graph.actions[number]) for number in kept], len(numbers) - len(kept))

    def _event(self, action: Action) -> Event:
        workspace = self._picture.graph.workspace
        path, to = (below(workspace, each) or each for each in (action.path, action.to))
        agent = self._picture.labels.get(action.agent, action.agent)
        what = action.outcome, action.op, path, agent, to or None, action.reason or None, action.detail or None
        return Event(action.record, milliseconds(action.time), *what, sha256=action.sha256)


def _key(edge: Edge) -> str:
    """Not its position, which shifts while an interval is open."""
    identity = edge.kind, edge.source, edge.target, edge.ending
    return blake2b(msgspec.msgpack.encode(identity), digest_size=16).hexdigest()
