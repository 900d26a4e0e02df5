"""What `run` says once its interval is sealed."""

import os

from broker.protocol.replies import Row, Summary
from journal.canonical import SHORT_ID
from journal.paths import unspell
from observer.cli.effects import Effects
from observer.cli.summaries import gap_lines
from observer.client import calls
from observer.client.blocking import Client


def own_lines(client: Client, summary: Summary) -> tuple[list[str], bool]:
    """What the run itself did, and whether that is anything."""
    effects, parts = Effects(summary.actor), (summary, *summary.shared)
    is_eventful = any(
        part.counts.attempted or part.connections_made or part.connections_refused or part.other_actors
        for part in parts
    )
    if is_eventful:
        workspace = os.fsdecode(unspell(summary.workspace))
        client.perform(calls.showing(workspace, summary.id, calls.lines_of(Row, effects.add), reads=False))
    headline, lines = effects.report()
    who = f"delegate {summary.name}, " if summary.authority.parent else ""
    first = f"observer: sealed {who}{summary.id[:SHORT_ID]} {summary.status}: {headline}"
    return [first, *(f"  {line}" for line in lines)], is_eventful


def summary_lines(client: Client, summary: Summary) -> list[str]:
    (lines, is_eventful), short = own_lines(client, summary), summary.id[:SHORT_ID]
    gaps = [f"  gap        {line}" for part in (summary, *summary.shared) for line in gap_lines(part.gaps)]
    steps = f"  next       observer diff {short}, observer undo {short}, or observer export {short} -o run.bundle"
    return [*lines, *gaps, *([steps] if is_eventful or gaps else [])]
