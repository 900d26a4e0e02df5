"""Adding, listing and deleting notes from the command line."""

import os
import sys
from argparse import Namespace
from typing import Any

from broker.protocol.notes import Deleted, DeleteNotes
from journal.canonical import SHORT_ID
from journal.errors import WrongCall
from journal.files import read_json, read_with
from observer.cli import note_lines, options, output
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.notes import Said, adding
from observer.client.places import absolute, spelled
from observer.notes.account import problems_of


def carry_out(arguments: Namespace) -> None:
    workspace, said = options.workspace_of(arguments), _typed(arguments)
    if arguments.all and (not arguments.delete or arguments.word or arguments.interval):
        raise WrongCall("--all goes with --delete, in place of an interval")
    if not (arguments.list or arguments.delete):
        _add(arguments, workspace, said)
        return
    if said or arguments.source or arguments.wrote_nothing or (arguments.word and arguments.interval):
        raise WrongCall("--list and --delete take one interval, and nothing that a note says")
    interval = spelled(arguments.word or arguments.interval).lower()
    if len(interval) > 32:
        raise WrongCall(f"'{interval}' is too long for an interval's id: `observer log` lists them")
    with Client() as client:
        if arguments.delete:
            deleted = client.perform(Call(DeleteNotes(absolute(workspace), interval, arguments.all), Deleted))
            output.report(
                arguments.json, deleted, f"deleted the notes of {output.plural(deleted.intervals, 'interval')}"
            )
            return
        found = client.notes(workspace, interval)
    output.report(arguments.json, found, *(() if arguments.json else map(note_lines.line_of, found.notes)))
    for problem in problems_of(found.damaged, found.overflowed) or ([] if found.notes else ["there are none"]):
        output.say(f"observer: notes of {found.interval[:SHORT_ID]}: {problem}", sys.stderr)


def _typed(arguments: Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name, None) for name in (*Said.__annotations__, "kind")}
    return {name: value for name, value in given.items() if value is not None}


def _path_of(file: str) -> str:
    return "/dev/stdin" if file == "-" else file


def _add(arguments: Namespace, workspace: str, typed: dict[str, Any]) -> None:
    said: dict[str, Any] = {name: spelled(value) if isinstance(value, str) else value for name, value in typed.items()}
    if arguments.word:
        said["text"] = spelled(arguments.word)
    if arguments.input:
        said["input"] = read_with(_path_of(arguments.input), "tool input", str)
    if arguments.wrote:
        said["wrote"] = {_place(arguments, path): sha256 for path, sha256 in arguments.wrote}
    if arguments.removed:
        said["removed"] = [_place(arguments, path) for path in arguments.removed]
    if arguments.source:
        said = read_json(_path_of(arguments.source), dict[str, Any], "note") | said
    if arguments.wrote_nothing:
        if said.get("wrote") or said.get("removed"):
            raise WrongCall("--wrote-nothing names no file: give --complete with --wrote and --removed")
        said["complete"] = True
    if not said:
        raise WrongCall("a note needs a text or an option: see `observer note --help`")
    with Client() as client:
        # In a run, the folder's git top level need not be the workspace.
        base = client.connect().workspace or absolute(workspace)
        noted = client.perform(adding(base, arguments.interval.lower(), said.pop("kind", None), said))
    output.report(arguments.json, {"interval": noted.interval})


def _place(arguments: Namespace, typed: str) -> str:
    """Records name no path through a link. The last name stays, since a link can be what was made."""
    folder, name = os.path.split(options.from_folder(arguments, typed))
    return os.path.join(os.path.realpath(folder), name)
