"""`observer blame`."""

import posixpath
from argparse import Namespace

from broker.protocol.review import Step
from journal.canonical import SHORT_ID
from journal.errors import WrongCall
from observer.cli import options, output, times
from observer.cli.progress import Working
from observer.cli.screen import screen_for
from observer.cli.selecting import path_in_workspace
from observer.client.blocking import Client
from observer.client.places import absolute
from observer.review.blame import blame as blame_lines
from observer.review.contents import MAX_READ_BYTES, open_in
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
    with Client() as client, Working("reading the history"):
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
