"""`observer stats`."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from broker.protocol.replies import Summary
from journal.canonical import SHORT_ID
from journal.errors import Refused
from observer.cli import options, output
from observer.cli.progress import Working
from observer.client import calls
from observer.client.blocking import Client
from observer.notes.account import problems_of
from observer.notes.figures import Group, Statistics


def stats(arguments: Namespace) -> None:
    workspace, statistics = options.workspace_of(arguments), Statistics(arguments.by)
    problems: dict[str, list[str]] = {}
    with Client() as client, Working("reading the history"):
        for summary in client.log(workspace):
            if arguments.agent not in (None, summary.name) or (summary.sealed or "~") < (arguments.since or ""):
                continue
            try:
                found = client.notes(workspace, summary.id)
                notes, faults = [kept.note for kept in found.notes], problems_of(found.damaged, found.overflowed)
            except Refused as error:
                notes, faults = [], [str(error)]
            statistics.add(_whole_run(client, summary), notes)
            for fault in faults:
                problems.setdefault(fault, []).append(summary.id)
    groups = statistics.groups()
    lines = [line for group in groups for line in ("", *_lines(group))]
    output.report(arguments.json, {"groups": groups, "problems": problems}, *lines[1:])
    for fault, intervals in problems.items():
        output.say(f"observer: notes of {output.listed([each[:SHORT_ID] for each in intervals])}: {fault}", sys.stderr)
    if not groups:
        output.say(f"observer: {workspace} has no interval to sum up", sys.stderr)


def _whole_run(client: Client, summary: Summary) -> Summary:
    """Its notes speak of all its workspaces, so the counts beside them must too."""
    if len(summary.run) < 2:
        return summary
    return client.perform(calls.showing(summary.workspace, summary.id, lambda _: None, reads=False))


def _lines(group: Group) -> Iterator[str]:
    yield ", ".join(f"{label} {value or '(not given)'}" for label, value in group.labels.items()) + " (self-reported)"
    for name, figure in group.figures.items():
        yield f"  {name.replace('_', ' '):<30}{_shown(name, figure.value):>14}  {figure.source}"
    if group.shared:
        yield f"  what was observed of {output.plural(group.shared, 'interval')} counts in other groups too"


def _shown(name: str, value: float | None) -> str:
    if value is None:
        return "missing"
    if name.endswith(("_rate", "_narrowed")) or "_share_" in name:
        return f"{value:.1%}"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}" if value >= 1 else f"{value:.3g}"
