"""Asking the broker for a graph's actions, and putting the graph together."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, cast

from msgspec.structs import replace

from broker.protocol.graph import Action, AskGraph, Participant
from broker.protocol.review import Scope
from journal.canonical import SHORT_ID
from journal.paths import below
from journal.records import OUTSIDE
from observer.client.blocking import Client
from observer.graph.linking import edges_of
from observer.graph.model import Agent, Edge, Graph, Resource
from observer.graph.unseen import attribution_of, unseen_by
from observer.review import queries

_Line = cast(type[Action | Participant], Action | Participant)


def graph_of(client: Client, request: AskGraph, paths: Sequence[str] = ()) -> Graph:
    """`paths` are absolute. They narrow what is drawn, and not what is counted or said to be unseen."""
    scope, lines = queries.gather(client, request, Scope, _Line)
    participants = {each.id: each for each in lines if isinstance(each, Participant)}
    actions = _in_order(each for each in lines if isinstance(each, Action))
    edges = edges_of(actions, participants)
    if paths:
        edges = [
            edge
            for edge in edges
            if edge.kind == "delegation" or any(below(path, edge.place) is not None for path in paths)
        ]
    agents = _agents(participants, edges, actions)
    drawn = {agent.id for agent in agents}
    edges = [edge for edge in edges if edge.kind != "delegation" or {edge.source, edge.target} <= drawn]
    # Somebody who was there, and left no edge, can still have met the others unseen.
    concerned = [each for each in participants.values() if each.is_whole or each.id in drawn]
    attribution, unseen = attribution_of(actions), list(unseen_by(concerned, actions))
    unseen = [replace(each, agents=[agent for agent in each.agents if agent in drawn]) for each in unseen]
    resources = list(_resources(edges, actions, scope.workspace))
    if paths:
        edges, actions = _with_only_their_actions(edges, actions)
    return Graph(scope.interval, scope.workspace, list(paths), attribution, unseen, agents, resources, edges, actions)


def _in_order(actions: Iterable[Action]) -> list[Action]:
    """A chain has its own order, whatever the clock did. Only between chains is there nothing but the time."""
    by_chain = defaultdict(list)
    for action in actions:
        by_chain[action.chain].append(action)
    chains = (sorted(each, key=attrgetter("record")) for each in by_chain.values())
    return list(heapq.merge(*chains, key=attrgetter("time")))


def _agents(participants: dict[str, Participant], edges: list[Edge], actions: list[Action]) -> list[Agent]:
    """In the order of their start, with each delegate after its parent."""
    found = {agent: None for edge in edges if edge.kind != "delegation" for agent in edge.agents}
    found |= {each.id: None for each in participants.values() if each.role in ("chosen", "family")}
    delegations = {edge.target: edge for edge in edges if edge.kind == "delegation"}
    for agent in list(found):
        while agent in delegations and (agent := delegations[agent].source) not in found:
            found[agent] = None
    found |= {agent: None for agent, edge in delegations.items() if edge.source in found and agent not in participants}

    def described(agent: str) -> Agent:
        if each := participants.get(agent):
            facts = each.status, each.actor, each.parent, each.is_whole, each.opened, each.sealed, each.workspaces
            return Agent(agent, each.name, each.name, each.role, *facts)
        if edge := delegations.get(agent):
            asked, role = actions[edge.order], "met" if participants[edge.source].role == "met" else "family"
            return Agent(agent, asked.detail, asked.detail, role, "not started", parent=edge.source, opened=asked.time)
        return Agent(agent, agent, agent, OUTSIDE if agent == OUTSIDE else "met", actor=agent)

    agents = sorted(map(described, found), key=lambda agent: agent.opened or "~")
    names, children = Counter(agent.name for agent in agents), defaultdict(list)
    for each in reversed(agents):
        is_unclear = each.id != each.name and (names[each.name] > 1 or each.name in ("", OUTSIDE))
        label = f"{each.name} {each.id[: SHORT_ID // 2]}".lstrip() if is_unclear else each.name
        children[each.parent if each.parent in found else None].append(replace(each, label=label))
    ordered, waiting = [], children[None]
    while waiting:
        ordered.append(waiting.pop())
        waiting += children[ordered[-1].id]
    return ordered


def _resources(edges: list[Edge], actions: list[Action], workspace: str) -> Iterator[Resource]:
    """Shared ones first, and else in the order of their first touch."""
    agents: dict[str, dict[str, None]] = defaultdict(dict)
    folders = set()
    for edge in edges:
        if resource := edge.place:
            agents[resource] |= dict.fromkeys(edge.agents)
            if actions[edge.order].is_folder:
                folders.add(resource)
    for resource, users in sorted(agents.items(), key=lambda pair: len(pair[1]) < 2):
        kind: Literal["host", "folder", "file"] = (
            "host" if not resource.startswith("/") else "folder" if resource in folders else "file"
        )
        yield Resource(resource, kind, below(workspace, resource) or resource, list(users))


def _with_only_their_actions(edges: list[Edge], actions: list[Action]) -> tuple[list[Edge], list[Action]]:
    places = {old: new for new, old in enumerate(sorted({number for edge in edges for number in edge.actions}))}
    edges = [replace(edge, order=places[edge.order], actions=[places[old] for old in edge.actions]) for edge in edges]
    return edges, [actions[old] for old in places]
