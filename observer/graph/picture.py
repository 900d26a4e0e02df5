"""A graph cut down to what a person can take in. What is left out is summed up in folds, which keep their edges."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from journal.paths import below, split
from observer.cli.output import listed
from observer.graph.building import agents_of, resource_of
from observer.graph.linking import Edges, Key
from observer.graph.model import Agent, Edge, Graph, Resource, Unseen
from observer.review.folding import git_folder

DEFAULT_TOP = 20
# The ids of folds begin with what no path, host or interval can.
_MORE_AGENTS, _MORE_SHARED, _FOLD = "\0agents", "\0shared", "\0"
_FOLDERS_NAMED = 3
_CONFLICT, _HANDED_OVER, _SHARED, _DENIED, _HOST, _WRITTEN, _REST = range(7)
_ENDINGS = {
    "prevented": "{target} was kept from overwriting a change by {source}",
    "lost": "{target} overwrote a change by {source} without having read it",
    "displaced": "{target} and {source} changed it at once, and the displaced version is stored",
}


class Picture(NamedTuple):
    graph: Graph
    agents: dict[str, Agent]
    resources: dict[str, Resource]
    edges: list[Edge]
    # For each fold, what it holds.
    folds: dict[str, str]
    # The label of every agent of the graph, folded or not.
    labels: dict[str, str]

    def depth(self, agent: Agent) -> int:
        depth = 0
        while agent.parent in self.agents:
            agent, depth = self.agents[agent.parent], depth + 1
        return depth

    def meeting(self, edge: Edge) -> str:
        """An edge between agents, in words."""
        words = {
            "delegation": "{source} delegated to {target}",
            "read-after-write": "{target} read what {source} wrote",
        }
        return (_ENDINGS[edge.ending] if edge.ending else words[edge.kind]).format(
            source=self.agents[edge.source].label, target=self.agents[edge.target].label
        )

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
    """With at most `top` resources and as many agents, or with None all."""
    labels = {agent.id: agent.label for agent in graph.agents}
    agents, resources = {each.id: each for each in graph.agents}, {each.id: each for each in graph.resources}
    if top is None:
        return Picture(graph, agents, resources, graph.edges, {}, labels)
    ranks = _ranks(graph)
    in_git = {} if graph.paths else _git_folders(graph, ranks)
    shown = _foremost([each for each in graph.resources if each.id not in in_git], ranks)[:top]
    resources = {each.id: each for each in shown}
    agents = _foremost_agents(graph, resources, max(top, 1))
    stands_for, folds = {agent: _MORE_AGENTS for agent in labels if agent not in agents}, {}
    groups = defaultdict(list)
    for each in graph.resources:
        if each.id not in resources:
            owner = _MORE_SHARED if each.is_shared else stands_for.get(each.agents[0], each.agents[0])
            groups[_FOLD + in_git.get(each.id, owner)].append(each)
    if stands_for:
        folds[_MORE_AGENTS] = listed([labels[agent] for agent in stands_for])
        agents[_MORE_AGENTS] = Agent(_MORE_AGENTS, "", _counted(len(stands_for), "more agent"), "fold")
    for fold, members in sorted(groups.items(), key=lambda pair: pair[1][0].id in in_git):
        users = list({stands_for.get(agent, agent): None for each in members for agent in each.agents})
        if folder := in_git.get(members[0].id):
            label, folds[fold] = f"{below(graph.workspace, folder) or folder}/", _counted(len(members), "path")
            folds[fold] += " of git's own"
        else:
            whose = "shared" if members[0].is_shared else f"only of {agents[users[0]].label}"
            label, folds[fold] = _counted(len(members), "more resource"), f"{whose}: {_whereabouts(members)}"
        resources[fold] = Resource(fold, "fold", label, users)
        stands_for |= {each.id: fold for each in members}
    edges = Edges()
    for edge in graph.edges:
        source, target = stands_for.get(edge.source, edge.source), stands_for.get(edge.target, edge.target)
        place = edge.resource and stands_for.get(edge.resource, edge.resource)
        edges.add(Key(edge.kind, source, target, place, edge.ending), edge.order, edge.actions, edge.count)
    return Picture(graph, agents, resources, edges.in_order(), folds, labels)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _ranks(graph: Graph) -> dict[str, int]:
    ranks = {each.id: _SHARED if each.is_shared else _REST for each in graph.resources}
    by_kind = {
        "conflict": _CONFLICT,
        "read-after-write": _HANDED_OVER,
        "denied": _DENIED,
        "connect": _HOST,
        "write": _WRITTEN,
    }
    for edge in graph.edges:
        if (resource := resource_of(edge)) and not (edge.kind == "write" and graph.actions[edge.order].is_folder):
            ranks[resource] = min(ranks[resource], by_kind.get(edge.kind, _REST))
    return ranks


def _git_folders(graph: Graph, ranks: dict[str, int]) -> dict[str, str]:
    """For each of git's own paths, its folder. A conflict or a denial there is worth seeing."""
    denied = {edge.target for edge in graph.edges if edge.kind == "denied"}
    usual = (path for path, rank in ranks.items() if "/.git/" in path and rank != _CONFLICT and path not in denied)
    return {path: f"/{folder}" for path in usual if (folder := git_folder("", path[1:]))}


def _foremost(resources: list[Resource], ranks: dict[str, int]) -> list[Resource]:
    """Within a rank they take turns by who touched them, so that one busy agent does not crowd out the rest."""
    turns: Counter[tuple[object, ...]] = Counter()

    def place(resource: Resource) -> tuple[int, int]:
        turns[key := (ranks[resource.id], *resource.agents)] += 1
        return ranks[resource.id], turns[key]

    return sorted(resources, key=place)


def _foremost_agents(graph: Graph, shown: dict[str, Resource], top: int) -> dict[str, Agent]:
    in_conflict = {agent for edge in graph.edges if edge.kind == "conflict" for agent in agents_of(edge)}
    in_sight = {agent for each in shown.values() for agent in each.agents}

    def place(agent: Agent) -> tuple[bool, ...]:
        return agent.role != "chosen", agent.role != "family", agent.id not in in_conflict, agent.id not in in_sight

    kept = {agent.id for agent in sorted(graph.agents, key=place)[:top]}
    return {agent.id: agent for agent in graph.agents if agent.id in kept}


def _whereabouts(resources: list[Resource]) -> str:
    """Each is counted under its first folder below the workspace, or elsewhere under its own."""

    def place(resource: Resource) -> str:
        if resource.kind == "host":
            return "hosts"
        folder = split(resource.label)[0]
        return f"in {folder if folder.startswith('/') else folder.partition('/')[0] or '.'}/"

    places = Counter(map(place, resources)).most_common()
    rest = sum(count for _, count in places[_FOLDERS_NAMED:])
    return ", ".join(f"{count:,} {where}" for where, count in (*places[:_FOLDERS_NAMED], ("elsewhere", rest)) if count)
