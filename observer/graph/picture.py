"""A graph cut down to what a person can take in. What is left out is summed up in folds, which keep their edges."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from broker.git_guard import role_of
from journal.paths import below, is_gits_own, split
from observer.cli.output import listed, plural
from observer.graph.linking import Edges, Key
from observer.graph.model import Agent, Edge, Graph, Resource, Unseen

DEFAULT_TOP = 12
_AGENTS_PER_RESOURCE = 2
# The ids of folds begin with what no path, host or interval can.
_MORE_AGENTS, _MORE_SHARED, _MORE_PRIVATE, _GIT = "\0agents", "\0shared", "\0private", "\0git"
_FOLDS = {_MORE_SHARED: "more, shared", _MORE_PRIVATE: "more, not shared", _GIT: "of git's own"}
_FOLDERS_NAMED = 3
_MEETINGS = {
    "delegation": "{source} delegated to {target}",
    "read-after-write": "{target} read what {source} wrote",
    "prevented": "{target} could not overwrite a change by {source}",
    "lost": "{target} overwrote a change by {source} without having read it",
    "displaced": "{target} and {source} wrote at once, and the displaced version is stored",
}


class _Rank(IntEnum):
    CONFLICT = auto()
    WRITTEN_BY_SEVERAL = auto()
    SHARED_HOST = auto()
    HANDED_OVER = auto()
    SHARED = auto()
    DENIED = auto()
    HOST = auto()
    WRITTEN = auto()
    REST = auto()
    GITS_OWN = auto()


class Picture(NamedTuple):
    """Two agents have one edge of each kind here, wherever they met."""

    graph: Graph
    agents: dict[str, Agent]
    resources: dict[str, Resource]
    edges: list[Edge]
    # For each fold, what it holds.
    folds: dict[str, str]
    # The label of every agent of the graph, folded or not.
    labels: dict[str, str]
    # For each edge between agents, the labels of the resources, foremost first.
    places: dict[Key, list[str]]

    def depth(self, agent: Agent) -> int:
        depth = 0
        while agent.parent in self.agents:
            agent, depth = self.agents[agent.parent], depth + 1
        return depth

    def meeting(self, edge: Edge) -> str:
        source, target = self.agents[edge.source].label, self.agents[edge.target].label
        return _MEETINGS[edge.ending or edge.kind].format(source=source, target=target)

    def where(self, edge: Edge) -> list[str]:
        return self.places.get(Key(edge.kind, edge.source, edge.target, None, edge.ending), [])

    def unseen(self) -> Iterator[str]:
        return map(self._unseen, self.graph.unseen)

    def _unseen(self, unseen: Unseen) -> str:
        concerns_all = len(unseen.agents) == sum(bool(agent.workspaces) for agent in self.graph.agents)
        whose = "" if concerns_all or not unseen.agents else f" ({listed([self.labels[a] for a in unseen.agents])})"
        places = [below(self.graph.workspace, place) or place for place in unseen.places]
        return unseen.what + whose + (f": {listed(places)}" if places else "")


def standing(agent: Agent) -> str:
    """What is worth saying of an agent beside its name."""
    role = {"chosen": "this run", "outside": "not through the broker"}.get(agent.role)
    status = agent.status if agent.status != "complete" else None
    return ", ".join(filter(None, (role, agent.parent and "delegate", status, None if agent.is_whole else "in part")))


def picture_of(graph: Graph, top: int | None = DEFAULT_TOP) -> Picture:
    """With at most `top` resources and twice as many agents, or with None all."""
    labels = {agent.id: agent.label for agent in graph.agents}
    ranks = _ranks(graph, folds_git=top is not None and not graph.paths)
    ranked = _foremost(graph.resources, ranks)
    resources = {each.id: each for each in ranked[:top] if ranks[each.id] != _Rank.GITS_OWN}
    agents = _foremost_agents(graph, resources, None if top is None else max(_AGENTS_PER_RESOURCE * top, 1))
    stands_for, folds = {agent: _MORE_AGENTS for agent in labels if agent not in agents}, {}
    if stands_for:
        folds[_MORE_AGENTS] = listed([labels[agent] for agent in stands_for])
        agents[_MORE_AGENTS] = Agent(_MORE_AGENTS, "", plural(len(stands_for), "more agent"), "fold")
    groups = defaultdict(list)
    for each in ranked[len(resources) :]:
        fold = _GIT if ranks[each.id] == _Rank.GITS_OWN else _MORE_SHARED if each.is_shared else _MORE_PRIVATE
        groups[fold].append(each)
        stands_for[each.id] = fold
    for fold, members in groups.items():
        resources[fold] = Resource(fold, "fold", f"{len(members):,} {_FOLDS[fold]}", [])
        folds[fold] = _whereabouts(members)

    edges, met_at = Edges(), defaultdict(list)
    for edge in graph.edges:
        source, target = stands_for.get(edge.source, edge.source), stands_for.get(edge.target, edge.target)
        edges.add(key := Key(edge.kind, source, target, None, edge.ending), edge.order, edge.actions, edge.count)
        if edge.resource:
            met_at[edge.resource].append(key)
    places: dict[Key, dict[str, None]] = defaultdict(dict)
    for each in ranked:
        for key in met_at.get(each.id, ()):
            places[key]["git's own files" if ranks[each.id] == _Rank.GITS_OWN else each.label] = None
    listed_places = {key: list(found) for key, found in places.items()}
    return Picture(graph, agents, resources, edges.in_order(), folds, labels, listed_places)


def _ranks(graph: Graph, *, folds_git: bool) -> dict[str, _Rank]:
    kinds = defaultdict(list)
    for edge in graph.edges:
        kinds[edge.place].append(edge.kind)
    return {each.id: _rank(each, kinds[each.id], folds_git) for each in graph.resources}


def _rank(resource: Resource, kinds: Sequence[str], folds_git: bool) -> _Rank:
    if "conflict" in kinds:
        return _Rank.CONFLICT
    if resource.kind == "host":
        return _Rank.SHARED_HOST if resource.is_shared else _Rank.HOST
    # A change to what the host would run is never folded away as git's.
    is_telling = "denied" in kinds or ("write" in kinds and role_of(resource.id) in ("hook", "config"))
    if folds_git and is_gits_own(resource.id) and not is_telling:
        return _Rank.GITS_OWN
    if resource.is_shared:
        if kinds.count("write") > 1:
            return _Rank.WRITTEN_BY_SEVERAL
        return _Rank.HANDED_OVER if "read-after-write" in kinds else _Rank.SHARED
    if "denied" in kinds:
        return _Rank.DENIED
    return _Rank.WRITTEN if "write" in kinds and resource.kind == "file" else _Rank.REST


def _foremost(resources: list[Resource], ranks: dict[str, _Rank]) -> list[Resource]:
    """Within a rank they take turns by who touched them, so that one busy agent does not crowd out the rest."""
    turns: Counter[tuple[object, ...]] = Counter()

    def place(resource: Resource) -> tuple[int, int]:
        turns[key := (ranks[resource.id], *resource.agents)] += 1
        return ranks[resource.id], turns[key]

    return sorted(resources, key=place)


def _foremost_agents(graph: Graph, shown: dict[str, Resource], most: int | None) -> dict[str, Agent]:
    in_conflict = {agent for edge in graph.edges if edge.kind == "conflict" for agent in edge.agents}
    in_sight = {agent for each in shown.values() for agent in each.agents}

    def place(agent: Agent) -> tuple[bool, ...]:
        return agent.role != "chosen", agent.role != "family", agent.id not in in_conflict, agent.id not in in_sight

    kept = {agent.id for agent in sorted(graph.agents, key=place)[:most]}
    return {agent.id: agent for agent in graph.agents if agent.id in kept}


def _whereabouts(resources: list[Resource]) -> str:
    """Each is counted under its git folder, its first folder below the workspace, or elsewhere under its own."""

    def place(resource: Resource) -> str:
        if resource.kind == "host":
            return "on the network"
        above, git, _ = f"/{resource.label}".partition("/.git/")
        folder = f"{above}/.git"[1:] if git else split(resource.label)[0]
        return f"in {folder if git or folder.startswith('/') else folder.partition('/')[0] or '.'}/"

    places = Counter(map(place, resources)).most_common()
    rest = "elsewhere", sum(count for _, count in places[_FOLDERS_NAMED:])
    return ", ".join(f"{count:,} {where}" for where, count in (*places[:_FOLDERS_NAMED], rest) if count)
