"""A picture in Graphviz's language. What an agent chose appears only inside quoted labels."""

from collections.abc import Iterator

from observer.cli.output import inert, listed
from observer.graph.model import Edge
from observer.graph.picture import Picture, standing

_LONGEST_LINE = 160
_SHAPES = {"file": "note", "folder": "folder", "host": "hexagon", "fold": "box3d"}
# Colour and style. Each kind is also named in its label.
_EDGES = {
    "read": ("#616a7d", "solid"),
    "write": ("#13753f", "solid"),
    "connect": ("#7a44c4", "solid"),
    "denied": ("#c0283b", "dotted"),
    "delegation": ("#1a1f2b", "bold"),
    "read-after-write": ("#2b5bd3", "dashed"),
    "conflict": ("#c0283b", "bold"),
}


def _label(*lines: str, end: str = r"\n") -> str:
    """Graphviz expands backslash sequences and HTML entities even between quotes."""

    def escaped(line: str) -> str:
        if len(line := inert(line)) > _LONGEST_LINE:
            line = f"{line[: _LONGEST_LINE // 2]}...{line[-_LONGEST_LINE // 2 :]}"
        return line.replace("\\", "\\\\").replace('"', r"\"").replace("&", "&amp;")

    return f'label="{"".join(escaped(line) + end for line in lines if line)}"'


def dot_lines(picture: Picture) -> Iterator[str]:
    graph = picture.graph
    names = {node: f"n{number}" for number, node in enumerate((*picture.agents, *picture.resources))}
    narrowed = f"Narrowed to {listed(graph.paths)}" if graph.paths else ""
    caption = _label(
        str(graph.attribution), narrowed, "Cannot see:", *(f"- {text}" for text in picture.unseen()), end=r"\l"
    )
    yield "digraph observer {"
    yield f'  graph [rankdir=LR, labeljust=l, fontname="Helvetica", fontsize=10, {caption}];'
    yield '  node [fontname="Helvetica", fontsize=11];'
    yield '  edge [fontname="Helvetica", fontsize=9];'
    for agent in picture.agents.values():
        label = _label(agent.label, picture.folds.get(agent.id) or standing(agent))
        yield f'  {names[agent.id]} [shape=box, style="rounded,filled", fillcolor="#e6ecfa", {label}];'
    for each in picture.resources.values():
        fill = ', style=filled, fillcolor="#fdf0d5"' if each.is_shared and each.kind != "fold" else ""
        label = _label(each.label, picture.folds.get(each.id, ""))
        yield f"  {names[each.id]} [shape={_SHAPES[each.kind]}{fill}, {label}];"
    yield f"  {{ rank=sink; {' '.join(names[each] for each in picture.resources)} }}"
    for number, edge in enumerate(picture.edges, 1):
        colour, style = _EDGES[edge.kind]
        look = f'color="{colour}", fontcolor="{colour}", style={style}'
        yield f"  {names[edge.source]} -> {names[edge.target]} [{look}, {_edge_label(picture, number, edge)}];"
    yield "}"


def _edge_label(picture: Picture, number: int, edge: Edge) -> str:
    words = f"{number}.", edge.kind, edge.ending and f"({edge.ending})", f"x{edge.count:,}" if edge.count > 1 else ""
    first, *others = picture.where(edge) or [""]
    return _label(" ".join(filter(None, words)), first, f"and {len(others):,} more" if others else "")
