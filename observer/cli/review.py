"""`observer show`, and `observer cat`."""

import sys
from argparse import Namespace

import msgspec
from msgspec.structs import replace

from broker.protocol.replies import Done, Row, Summary
from broker.protocol.requests import Cat
from broker.protocol.review import Scope
from journal.paths import join
from observer.cli import note_lines, options, output, times
from observer.cli.output import plural
from observer.cli.progress import Working
from observer.cli.screen import Screen, inert_bytes, screen_for
from observer.cli.selecting import is_selected, selection_of
from observer.cli.summaries import counts_text, gap_lines, row_pieces
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import absolute
from observer.notes.account import Account, account_of
from observer.review.folding import fold_lines, folds

_STYLES = {"interval": "yellow", "gap": "magenta", "flagged": "red"}


def show(arguments: Namespace) -> None:
    selection, rows = selection_of(arguments), list[Row]()
    with Client() as client, Working("reading the history"):
        reads = arguments.reads or arguments.json
        summary = client.perform(
            calls.showing(
                options.workspace_of(arguments), selection.interval, calls.lines_of(Row, rows.append), reads=reads
            )
        )
        account = account_of(client, summary, rows, selection.paths)
        rows = [row for row in rows if is_selected(row, selection)]
        if arguments.json:
            lists: dict[str, list[Row]] = {"changes": [], "reads": [], "connections": []}
            for row in rows:
                lists[{"read": "reads", "connect": "connections"}.get(row.op, "changes")].append(row)
            output.print_json({**msgspec.structs.asdict(summary), **lists, "notes": account})
            return
        with screen_for(arguments) as screen:
            relative = times.is_relative(arguments, screen.is_for_a_person)
            for label, text in (*_facts(summary, relative=relative), *note_lines.facts(account)):
                screen.say(f"{label:<10}", (text, _STYLES.get(label, "")))
            if arguments.stat:
                from observer.cli.diffing import compare, say_stat

                screen.say()
                say_stat(
                    client, compare(client, replace(selection, interval=summary.id), unfolded=arguments.all), screen
                )
            elif rows:
                _say_rows(client, summary, rows, account, screen, unfolded=arguments.all or bool(selection.paths))
            note_lines.say_claims(account, screen, unfolded=arguments.all or bool(selection.paths))


def _say_rows(
    client: Client, summary: Summary, rows: list[Row], account: Account, screen: Screen, *, unfolded: bool
) -> None:
    """Only what went as usual is folded: never a denial or a gap."""
    folded, groups = {}, []
    usual = [row for row in rows if row.outcome == "accepted" and not unfolded]
    for part in (summary, *summary.shared):
        own = part.workspace if part is not summary else None
        paths = (path for row in usual if row.workspace == own for path in (row.path, row.to) if path)
        for path, (place, why) in folds(client, Scope(part.workspace, part.id), paths).items():
            folded[own, path] = join(own or "", place), why
    screen.say()
    width = len(str(max(row.record for row in rows)))
    about = note_lines.by_record(account)
    for row in rows:
        said = [] if row.workspace else about.pop(row.record, [])
        if (
            not said
            and row.outcome == "accepted"
            and all((row.workspace, path) in folded for path in (row.path, row.to or row.path))
        ):
            groups.append(folded[row.workspace, row.path])
        else:
            screen.say((f"{row.record:>{width}}  ", "dim"), *row_pieces(row, summary.actor))
        for line in said:
            screen.say(" " * (width + 2), (f"{'note':<9}", "cyan"), line)
    for line in fold_lines(groups):
        screen.say((line, "dim"))


def _facts(summary: Summary, *, relative: bool) -> list[tuple[str, str]]:
    policy, launch, parent = summary.authority.policy, summary.authority.launch, summary.authority.parent
    confined = "confined" if summary.confinement else "unconfined"
    facts = [
        ("interval", f"{summary.id} ({summary.status})"),
        ("agent", f"{summary.name} ({confined}, uid {summary.authority.principal})"),
        ("delegate", f"of interval {parent.interval}" if parent else ""),
        ("grants", ", ".join(mandate.signed.grant.id for mandate in summary.authority.mandates)),
        ("workspace", summary.workspace),
        ("opened", times.shown(summary.opened, relative=relative)),
        ("sealed", times.shown(summary.sealed, relative=relative) if summary.sealed else ""),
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
        print("\n".join(map(inert_bytes, chunk.split(b"\n"))), end="")

    with Client() as client:
        client.perform(Call(request, Done, sink=print_inert if sys.stdout.isatty() else sys.stdout.buffer.write))
