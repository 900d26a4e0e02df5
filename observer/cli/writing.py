"""Writing by socket: open, write, rm, mv, mkdir, ln, chmod, seal."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from broker.protocol.replies import Result, Summary
from broker.protocol.requests import Open
from journal.paths import below, unspell
from observer.cli import options, output
from observer.cli.exits import UNDECIDABLE, YES
from observer.cli.progress import Working
from observer.cli.summaries import gap_lines, headline
from observer.client.blocking import Client
from observer.client.changes import Batch
from observer.client.core import Call
from observer.client.places import absolute, spelled


def opening(arguments: Namespace) -> Open:
    from observer.runs.workspaces import policy_of

    options.require_folder(arguments)
    workspace = options.workspace_of(arguments)
    policy = policy_of(options.settings_of(arguments), workspace)
    declaration = options.declaration_of(arguments)
    reference = declaration.reference if declaration else None
    name = spelled(arguments.name or "client")
    return Open(absolute(workspace), name, policy, reference, grants=options.grants_of(arguments))


def open_interval(arguments: Namespace) -> None:
    request = opening(arguments)
    with Client() as client:
        summary = client.perform(Call(request, Summary))
    if arguments.json:
        output.print_json(summary)
    else:
        output.say(summary.id)


def seal(arguments: Namespace) -> int:
    with Client() as client, Working("sealing"):
        summary = client.resume(options.workspace_of(arguments), arguments.interval.lower()).seal()
    if arguments.json:
        output.print_json(summary)
    else:
        output.say(f"sealed {headline(summary)}")
        for line in gap_lines(summary.gaps):
            output.say(f"  gap {line}")
    return YES if summary.status == "complete" else UNDECIDABLE


@contextmanager
def _request(arguments: Namespace) -> Iterator[tuple[Batch[Result], Callable[[str], str]]]:
    """Gives a batch to fill and a way to place typed paths, and applies the batch when the block ends."""
    with Client() as client:
        welcome, here = client.connect(), absolute(arguments.folder)
        run_workspace = next((each for each in welcome.shared if below(each, here) is not None), welcome.workspace)
        workspace = os.fsdecode(unspell(run_workspace)) if run_workspace else options.workspace_of(arguments)
        batch = client.resume(workspace, arguments.interval.lower()).batch()
        yield batch, lambda path: os.path.relpath(options.from_folder(arguments, path), workspace)
        result = batch.apply(id=arguments.id)
    for path in result.conflicts:
        output.say(f"observer: a newer '{path}' was displaced and stored; see `observer show`", sys.stderr)
    if arguments.json:
        output.print_json({"outcome": "accepted", **msgspec.structs.asdict(result)})


def write(arguments: Namespace) -> None:
    with _request(arguments) as (batch, place):
        batch.write(place(arguments.path), sys.stdin.buffer, mode=arguments.mode, expect=arguments.expect)


def remove(arguments: Namespace) -> None:
    with _request(arguments) as (batch, place):
        for path in arguments.paths:
            batch.remove(place(path), recursive=arguments.recursive, expect=arguments.expect)


def rename(arguments: Namespace) -> None:
    to = arguments.to + os.path.basename(arguments.path.rstrip("/")) if arguments.to.endswith("/") else arguments.to
    with _request(arguments) as (batch, place):
        batch.rename(place(arguments.path), place(to), replace=not arguments.no_replace)


def mkdir(arguments: Namespace) -> None:
    with _request(arguments) as (batch, place):
        for path in arguments.paths:
            batch.mkdir(place(path), mode=arguments.mode)


def link(arguments: Namespace) -> None:
    with _request(arguments) as (batch, place):
        batch.link(place(arguments.path), arguments.target)


def chmod(arguments: Namespace) -> None:
    with _request(arguments) as (batch, place):
        batch.chmod(place(arguments.path), arguments.mode)
