"""`observer log`."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from broker.protocol.replies import Done, Row, Summary
from broker.protocol.requests import Log
from broker.protocol.review import AskRows, NextRecord, Selection
from journal.canonical import SHORT_ID
from journal.entries import is_folder
from journal.errors import Refused, Unreachable, WrongCall
from journal.paths import is_gits_own
from observer.cli import options, output, times
from observer.cli.progress import Working
from observer.cli.screen import Screen, screen_for
from observer.cli.selecting import is_selected, selection_of
from observer.cli.summaries import counts_text, row_pieces, unwitnessed
from observer.client.blocking import Client
from observer.review import queries

_FIRST_PAGE, _LARGEST_PAGE = 50, 1000
_FOLLOW_SECONDS = 0.2


def _summaries(client: Client, workspace: str, paths: tuple[str, ...] = ()) -> Iterator[Summary]:
    """Newest first, and fetched only as far as they are read."""
    request = Log(workspace, _FIRST_PAGE, paths=paths)
    while True:
        page = queries.gather(client, request, Done, Summary)[1]
        yield from page
        if len(page) < (request.limit or 0):
            return
        request = Log(workspace, min(4 * len(page), _LARGEST_PAGE), page[-1].id, paths=paths)


def _writers_of(client: Client, selection: Selection) -> list[str] | None:
    """By the index, which knows files. None if a path may ever have been a folder."""
    if not selection.paths or not queries.gather(client, Log(selection.workspace, 1), Done, Summary)[1]:
        return None
    found = [list(queries.versions(client, selection.workspace, path)) for path in selection.paths]
    steps = sorted((step for each in found for step in each), key=lambda step: step.record, reverse=True)
    if not all(found) or any(is_folder(step.before) or is_folder(step.after) for step in steps):
        return None
    return list(dict.fromkeys(step.interval for step in steps if step.interval))


def _among(client: Client, workspace: str, intervals: list[str]) -> Iterator[Summary]:
    for page in queries.batches(intervals, _FIRST_PAGE):
        yield from queries.gather(client, Log(workspace, among=tuple(page)), Done, Summary)[1]


def _matching(client: Client, selection: Selection, arguments: Namespace) -> Iterator[Summary]:
    workspace, writers = selection.workspace, _writers_of(client, selection)
    found = _summaries(client, workspace, selection.paths) if writers is None else _among(client, workspace, writers)
    for summary in found:
        in_time = (arguments.since or "") <= (summary.sealed or "~") and summary.opened <= (arguments.until or "~")
        if in_time and selection.agent in (None, summary.name):
            yield summary


def log(arguments: Namespace) -> None:
    selection = selection_of(arguments, takes_interval=False)
    with Client() as client, Working("reading the history"):
        if arguments.follow:
            _follow(client, selection, arguments)
        found = islice(_matching(client, selection, arguments), arguments.limit)
        if arguments.json:
            output.print_json(list(found))
            return
        with screen_for(arguments) as screen:
            count = 0
            for summary in found:
                count += 1
                _say_interval(client, summary, selection, screen, arguments)
                if screen.is_for_a_person:
                    screen.flush()
    if not count and arguments.limit != 0:
        is_filtered = selection.paths or selection.agent or arguments.since or arguments.until
        output.say(
            f"observer: {selection.workspace} has no interval {'that matches' if is_filtered else 'yet'}", sys.stderr
        )


def _say_interval(client: Client, summary: Summary, selection: Selection, screen: Screen, arguments: Namespace) -> None:
    gaps = f"; gaps: {', '.join(gap.reason for gap in summary.gaps)}" if summary.gaps else ""
    when = times.shown(summary.opened, relative=times.is_relative(arguments, screen.is_for_a_person))
    screen.say(
        (summary.id[:SHORT_ID], "yellow"),
        f"  {when:<14}  ",
        (f"{summary.status:<10}", {"complete": "", "open": "cyan", "incomplete": "red"}[summary.status]),
        "  ",
        (summary.name, "bold"),
        f", delegate of {summary.authority.parent.interval[:SHORT_ID]}" if summary.authority.parent else "",
        f": {counts_text(summary.counts)}{gaps}{unwitnessed(summary)}",
    )
    if arguments.stat:
        from observer.cli.diffing import compare, say_stat

        say_stat(
            client, compare(client, replace(selection, interval=summary.id, agent=None), unfolded=arguments.all), screen
        )
        screen.say()


def _follow(client: Client, selection: Selection, arguments: Namespace) -> None:
    """Until Ctrl-C. It outlasts a restart of the broker, and waits for a first interval."""
    if arguments.stat or arguments.since or arguments.until or arguments.limit is not None:
        raise WrongCall("--follow prints what happens from now on, and takes only paths and --agent as filters")
    first = None if client.log(options.workspace_of(arguments), limit=1) else 0
    with screen_for(arguments, paged=False) as screen:
        while True:
            with suppress(Unreachable, *([Refused] if first == 0 else [])):
                reached, rows = queries.gather(client, AskRows(selection.workspace, first), NextRecord, Row)
                first = reached.first
                for row in rows:
                    is_in_git = is_gits_own(row.path.rpartition("/")[0]) and row.outcome == "accepted"
                    is_wanted = row.op != "read" and (arguments.all or selection.paths or not is_in_git)
                    if is_wanted and is_selected(row, selection) and selection.agent in (None, row.agent):
                        _say_row(row, screen, as_json=arguments.json)
                sys.stdout.flush()
            time.sleep(_FOLLOW_SECONDS)


def _say_row(row: Row, screen: Screen, *, as_json: bool) -> None:
    if as_json:
        output.print_json(row)
    else:
        screen.say(
            (row.time[11:19], "dim"), f"  {row.record}  ", (row.agent, "bold"), "  ", *row_pieces(row, row.actor)
        )
