"""`observer blame`, and `observer checkout`."""

import os
import posixpath
from argparse import Namespace

from broker.protocol.review import Scope, Step
from journal.errors import WrongCall
from observer.cli import options, output, times
from observer.cli.exits import UNDECIDABLE, YES
from observer.cli.progress import Working
from observer.cli.screen import screen_for
from observer.cli.selecting import path_in_workspace
from observer.cli.summaries import SHORT_ID
from observer.client.blocking import Client
from observer.client.places import absolute
from observer.review import queries
from observer.review.blame import blame as blame_lines
from observer.review.contents import MAX_READ_BYTES, Contents, open_in
from observer.review.lines import is_binary


def _columns(step: Step | None, *, relative: bool) -> tuple[str, ...]:
    if not step:
        return "", "unknown", "", ""
    process = f"{posixpath.basename(step.peer.executable or 'pid')}:{step.peer.pid}" if step.peer else ""
    return (step.interval or "")[:SHORT_ID], step.agent, process, times.shown(step.time, relative=relative)


def blame(arguments: Namespace) -> None:
    workspace, path = absolute(options.workspace_of(arguments)), path_in_workspace(arguments, arguments.path)
    try:
        with open_in(workspace, path) as file:
            data = file.read(MAX_READ_BYTES + 1)
    except OSError as error:
        raise WrongCall(f"{arguments.path} cannot be read as a regular file: {error.strerror}") from None
    if is_binary(data) or len(data) > MAX_READ_BYTES:
        raise WrongCall(f"{arguments.path} is binary or too large: `observer log {arguments.path}` says who changed it")
    with Client() as client:
        lines = blame_lines(client, workspace, path, data)
    if arguments.json:
        facts = ("record", "time", "interval", "agent", "peer")
        output.print_json(
            [
                {
                    "line": number,
                    "text": text.decode(errors="replace"),
                    **{name: getattr(step, name, None) for name in facts},
                }
                for number, (text, step) in enumerate(lines, 1)
            ]
        )
        return
    with screen_for(arguments) as screen:
        relative = times.is_relative(arguments, screen.is_for_a_person)
        authors = {id(step): tuple(map(output.inert, _columns(step, relative=relative))) for _, step in lines}
        widths = [max(map(len, column)) for column in zip(*authors.values(), strict=True)]
        for number, (text, step) in enumerate(lines, 1):
            interval, *rest = (cell.ljust(width) for cell, width in zip(authors[id(step)], widths, strict=True))
            screen.quote(text, "", (interval, "yellow"), f" {' '.join(rest)} {number:>{len(str(len(lines)))}}) ")


def checkout(arguments: Namespace) -> int:
    from observer.review.checkout import check_out

    target = os.path.join(
        os.path.realpath(os.path.dirname(os.path.abspath(arguments.target))),
        os.path.basename(os.path.abspath(arguments.target)),
    )
    if os.path.lexists(target) or not os.path.isdir(os.path.dirname(target)):
        raise WrongCall(f"{arguments.target} must be a new folder, in one that exists")
    if arguments.record is not None and (arguments.interval or arguments.before):
        raise WrongCall("give an interval or --record, and only one of them")
    asked = Scope(absolute(options.workspace_of(arguments)), arguments.interval.lower())
    with Client() as client, Working("checking out"):
        when = arguments.record if arguments.record is not None else "before" if arguments.before else "after"
        scope, root, entries = queries.tree(client, asked, when)  # type: ignore[arg-type]
        unmade = check_out(entries, root, Contents(client, scope), target, partial=arguments.partial)
    written = f"wrote {output.plural(len(entries) - len(unmade), 'path')} to {arguments.target}"
    text = f"{written}, without {output.listed(unmade)}" if unmade else f"{written}, with the recorded root {root}"
    output.report(arguments.json, {"folder": target, "root": None if unmade else root, "missing": unmade}, text)
    return UNDECIDABLE if unmade else YES
