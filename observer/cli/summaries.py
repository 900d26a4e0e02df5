"""Intervals in words."""

from collections.abc import Iterator, Sequence

from broker.protocol.replies import Row, Summary
from journal.canonical import SHORT_ID, in_seconds
from journal.intervals import Counts, GapSummary
from journal.paths import join
from observer.cli.output import listed, plural

_PATHS_SHOWN = 5


def counts_text(counts: Counts) -> str:
    rare = ("denied", "replayed", "dropped", "unresolved")
    return ", ".join([f"{counts.accepted} accepted", *(f"{n} {name}" for name in rare if (n := getattr(counts, name)))])


def gap_lines(gaps: Sequence[GapSummary]) -> Iterator[str]:
    for gap in gaps:
        paths = ", ".join(gap.paths[:_PATHS_SHOWN]) + (", ..." if len(gap.paths) > _PATHS_SHOWN else "")
        yield f"{gap.reason}: {paths}" if paths else gap.reason


def unwitnessed(summary: Summary) -> str:
    return "; unwitnessed" if summary.witnessing == "unwitnessed" else ""


def headline(summary: Summary) -> str:
    gaps = f", {plural(len(summary.gaps), 'gap')}" if summary.gaps else ""
    return f"{summary.id[:SHORT_ID]} {summary.status}: {counts_text(summary.counts)}{gaps}{unwitnessed(summary)}"


def row_pieces(row: Row, own_actor: str) -> tuple[tuple[str, str], str]:
    what = " ".join(filter(None, (row.op if row.op != "gap" else row.reason, join(row.workspace or "", row.path))))
    if row.to or row.target:
        what += f" -> {row.to or row.target}"
    elif row.op == "chmod" and row.mode:
        what += f" {row.mode}"
    elif row.size is not None:
        what += f" ({plural(row.size, 'byte')})"
    if row.actor not in (own_actor, "outside"):
        what += f" [by {row.agent}, interval {(row.interval or '')[:SHORT_ID]}]"
    if row.reverses:
        what += f" [reverses {listed([f'{a}-{b}' if b > a else str(a) for a, b in row.reverses])}]"
    if row.race and row.outcome == "accepted":
        what += f" [the update of {row.race.actor[: 4 + SHORT_ID]} was lost; `observer cat {row.race.found}` prints it]"
    if row.under:
        what += f" [under {', '.join(each.grant[:SHORT_ID] for each in row.under)}]"
    if row.gone:
        what += f" [its bytes were {row.gone}]"
    if row.replaced_gone:
        what += f" [the earlier bytes were {row.replaced_gone}]"
    if row.since:
        what += f" from {in_seconds(row.since)} to {in_seconds(row.time)}"
    style = {"accepted": "green", "denied": "red", "refused": "red"}.get(row.outcome, "magenta")
    return (f"{row.outcome:<9}", style), what + (f": {row.detail}" if row.detail else "")
