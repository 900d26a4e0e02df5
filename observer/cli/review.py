"""Looking back: log, show, cat."""

import sys
from argparse import Namespace

import msgspec

from broker.protocol.replies import Done, Row, Summary
from broker.protocol.requests import Cat
from observer.cli import options, output
from observer.cli.output import plural
from observer.cli.summaries import SHORT_ID, counts_text, gap_lines, row_text, unwitnessed
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import absolute


def _moment(time: str) -> str:
    return time[:19].replace("T", " ") + " UTC"


def log(arguments: Namespace) -> None:
    workspace = options.workspace_of(arguments)
    with Client() as client:
        summaries = client.log(workspace, limit=arguments.limit)
    if arguments.json:
        output.print_json(summaries)
        return
    if not summaries and arguments.limit != 0:
        output.say(f"observer: {workspace} has no interval yet", sys.stderr)
    for summary in summaries:
        gaps = f"; gaps: {', '.join(gap.reason for gap in summary.gaps)}" if summary.gaps else ""
        start = f"{summary.id[:SHORT_ID]}  {_moment(summary.opened)}  {summary.status:<10}"
        output.say(f"{start}  {summary.name}: {counts_text(summary.counts)}{gaps}{unwitnessed(summary)}")


def show(arguments: Namespace) -> None:
    with Client() as client:
        summary, rows = client.show(options.workspace_of(arguments), arguments.interval)
    if arguments.json:
        lists: dict[str, list[Row]] = {"changes": [], "reads": [], "connections": []}
        for row in rows:
            lists[{"read": "reads", "connect": "connections"}.get(row.op, "changes")].append(row)
        output.print_json({**msgspec.structs.asdict(summary), **lists})
        return
    rows = [row for row in rows if arguments.reads or row.op != "read"]
    for label, text in _facts(summary):
        output.say(f"{label:<10}{text}")
    if rows:
        output.say()
    width = len(str(max((row.record for row in rows), default=0)))
    for row in rows:
        output.say(f"{row.record:>{width}}  {row_text(row, summary.actor)}")


def _facts(summary: Summary) -> list[tuple[str, str]]:
    policy, launch = summary.authority.policy, summary.authority.launch
    confined = "confined" if summary.confinement else "unconfined"
    facts = [
        ("interval", f"{summary.id} ({summary.status})"),
        ("agent", f"{summary.name} ({confined}, uid {summary.authority.principal})"),
        ("workspace", summary.workspace),
        ("opened", _moment(summary.opened)),
        ("sealed", _moment(summary.sealed) if summary.sealed else ""),
        ("scope", ", ".join(policy.scope)),
        ("deny", ", ".join(policy.deny)),
        ("allow", ", ".join(policy.allow)),
        ("hidden", ", ".join(policy.hide)),
        ("scratch", f"{', '.join(launch.scratch)} (not observed)" if launch and launch.scratch else ""),
        ("network", "open (not observed)" if launch and launch.network == "open" else ""),
        ("before", summary.before_root),
        ("after", summary.after_root or ""),
        ("coverage", summary.verdict),
        ("log", summary.witnessing or ""),
        ("requests", counts_text(summary.counts)),
        ("read", plural(summary.versions_read, "version") if summary.versions_read else ""),
        *(("shared", f"{other.workspace}: {counts_text(other.counts)}") for other in summary.shared),
        *(("gap", line) for part in (summary, *summary.shared) for line in gap_lines(part.gaps)),
    ]
    return [(label, text) for label, text in facts if text]


def cat(arguments: Namespace) -> None:
    request = Cat(absolute(options.workspace_of(arguments)), arguments.sha256)

    def print_inert(chunk: bytes) -> None:
        lines = chunk.decode(errors="backslashreplace").split("\n")
        print("\n".join("\t".join(map(output.inert, line.split("\t"))) for line in lines), end="")

    with Client() as client:
        client.perform(Call(request, Done, sink=print_inert if sys.stdout.isatty() else sys.stdout.buffer.write))
