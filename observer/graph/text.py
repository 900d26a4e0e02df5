"""A picture as lines for a terminal. The screen makes each piece inert."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from journal.canonical import SHORT_ID
from observer.cli.output import listed
from observer.cli.screen import Piece
from observer.graph.model import TOUCHES, Edge
from observer.graph.picture import Picture, standing

Line = Sequence[Piece]

_STYLES = {"write": "green", "connect": "magenta", "denied": "red", "conflict": "red", "read-after-write": "cyan"}
# Of a long story, this many turns are told from each end.
_TURNS_AT_EACH_END = 6
_MOST_DEEDS, _MOST_MEETINGS = 6, 40
_WIDEST_COLUMN = 48


def lines_of(picture: Picture, when: Callable[[str], str], *, is_whole: bool) -> Iterator[Line]:
    """`when` puts a time into words. `is_whole` leaves out no turn and no meeting."""
    touches = defaultdict(list)
    for edge in picture.edges:
        if edge.kind in TOUCHES:
            touches[edge.target].append(edge)
    shown = [each for each in picture.resources.values() if each.kind != "fold"]
    sections = {
        "Agents": _agents(picture, when),
        "Shared resources, in the order of what happened to each": (
            line
            for each in shown
            if each.is_shared
            for line in ([(each.label, "bold")], *_story(picture, touches[each.id], is_whole))
        ),
        "How they met": _meetings(picture, is_whole),
        "Other resources": _summed_up(picture, [each.id for each in shown if not each.is_shared], touches),
        "Folded: --all shows them, and a PATH narrows to them": _folds(picture, touches),
        "Cannot see": ([text] for text in picture.unseen()),
    }
    for title, section in sections.items():
        if lines := list(section):
            yield [(title, "bold")]
            yield from (["  ", *line] for line in lines)
            yield []
    if picture.graph.paths:
        yield [f"{'Narrowed to' if picture.resources else 'Nobody here touched'} {listed(picture.graph.paths)}"]
    yield [str(picture.graph.attribution)]


def _width(texts: Sequence[str]) -> int:
    return min(max(map(len, texts), default=0), _WIDEST_COLUMN)


def _times(count: int) -> str:
    return f" x{count:,}" if count > 1 else ""


def _agents(picture: Picture, when: Callable[[str], str]) -> Iterator[Line]:
    agents = [agent for agent in picture.agents.values() if agent.role != "fold"]
    names = ["  " * picture.depth(agent) + agent.label for agent in agents]
    width = _width(names)
    for agent, name in zip(agents, names, strict=True):
        elsewhere = (f"in {first}" for first in agent.workspaces[:1] if first != picture.graph.workspace)
        facts = ", ".join(filter(None, (standing(agent), *elsewhere, agent.opened and f"began {when(agent.opened)}")))
        interval = "" if agent.role == "outside" else agent.id[:SHORT_ID]
        yield [(f"{name:<{width}}", "bold"), "  ", (f"{interval:<{SHORT_ID}}", "yellow"), facts and f"  {facts}"]


def _story(picture: Picture, edges: list[Edge], is_whole: bool) -> Iterator[Line]:
    """A line for each turn: what one agent did until another came."""
    actions = picture.graph.actions
    # What was done to a temporary file is no turn at its target.
    steps = sorted(
        (number, edge.source, edge.kind)
        for edge in edges
        for number in edge.actions
        if edge.target in (actions[number].path, actions[number].to)
    )
    turns = [(agent, list(own)) for agent, own in groupby(steps, lambda step: step[1])]
    left_out = range(0) if is_whole else range(_TURNS_AT_EACH_END, len(turns) - _TURNS_AT_EACH_END)
    width = _width([picture.agents[edge.source].label for edge in edges])
    for place, (agent, own) in enumerate(turns):
        if len(left_out) > 1 and place in left_out:
            if place == left_out.start:
                yield [(f"  ... {len(left_out):,} more turns", "dim")]
            continue
        line: list[Piece] = [f"  {place + 1:>{len(str(len(turns)))}}. {picture.agents[agent].label:<{width}}  "]
        deeds = [f"{kind} ({why})" if kind == "denied" and (why := actions[n].reason) else kind for n, _, kind in own]
        runs = [(deed, len(list(same))) for deed, same in groupby(deeds)]
        # An agent that keeps going back and forth is summed up.
        for number, (deed, count) in enumerate(runs if len(runs) <= _MOST_DEEDS else Counter(deeds).items()):
            line += [", " * bool(number), (deed + _times(count), _STYLES.get(deed.split()[0], ""))]
        yield [*line, (f"  {_records(picture, [step[0] for step in own])}", "dim")]


def _records(picture: Picture, numbers: list[int]) -> str:
    records = list(dict.fromkeys(picture.graph.actions[number].record for number in numbers))
    return f"record{'s' * (len(records) > 1)} {listed(list(map(str, records)))}"


def _meetings(picture: Picture, is_whole: bool) -> Iterator[Line]:
    kinds = ("conflict", "delegation", "read-after-write")
    edges = [edge for edge in picture.edges if edge.kind in kinds]
    foremost = sorted(edges, key=lambda edge: kinds.index(edge.kind))[: None if is_whole else _MOST_MEETINGS]
    width = _width([edge.kind for edge in foremost])
    for edge in sorted(foremost, key=lambda edge: edge.order):
        where = f": {listed(picture.where(edge))}" if picture.where(edge) else ""
        yield [
            (f"{edge.kind:<{width}}", _STYLES.get(edge.kind, "")),
            f"  {picture.meeting(edge)}{_times(edge.count)}{where}",
            (f"  {_records(picture, edge.actions)}", "dim"),
        ]
    if len(edges) > len(foremost):
        yield [(f"... {len(edges) - len(foremost):,} more: --all shows them", "dim")]


def _deeds(picture: Picture, edges: list[Edge]) -> Iterator[Piece]:
    by_agent = defaultdict(list)
    for edge in edges:
        by_agent[edge.source].append(edge)
    for turn, (agent, own) in enumerate(by_agent.items()):
        yield f"{'; ' * bool(turn)}{picture.agents[agent].label}"
        for number, edge in enumerate(own):
            yield from (", " if number else " ", (edge.kind + _times(edge.count), _STYLES.get(edge.kind, "")))


def _summed_up(picture: Picture, resources: list[str], touches: dict[str, list[Edge]]) -> Iterator[Line]:
    """In the order of their first touch."""
    width = _width([picture.resources[each].label for each in resources])
    for each in sorted(resources, key=lambda each: [edge.order for edge in touches[each][:1]]):
        yield [f"{picture.resources[each].label:<{width}}  ", *_deeds(picture, touches[each])]


def _folds(picture: Picture, touches: dict[str, list[Edge]]) -> Iterator[Line]:
    for fold, holds in picture.folds.items():
        yield [(picture.agents.get(fold) or picture.resources[fold]).label, (f": {holds}", "dim")]
        if touches[fold]:
            yield ["  ", *_deeds(picture, touches[fold])]
