"""Handing evidence out: export, trust, key."""

import sys
from argparse import Namespace
from collections.abc import Callable

import msgspec

from broker.protocol.replies import Summary
from broker.protocol.requests import Pins
from journal.canonical import SHORT_ID
from journal.errors import Refused, WrongCall
from journal.log.heads import Trust
from journal.log.notes import PLAIN, NoteKey
from observer.cli import options, output
from observer.cli.progress import Working
from observer.cli.summaries import headline
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call


def export(arguments: Namespace) -> None:
    workspace = options.workspace_of(arguments)
    if arguments.format != "bundle" and (arguments.contents or arguments.since):
        raise WrongCall("--contents and --since go with --format bundle")
    working = Working("exporting", shown=arguments.output != "-")
    with Client() as client, output.OutputFile(arguments.output).writing() as file, working:
        if arguments.format == "monitor-coverage":
            summary = _export_coverage(client, file.write, workspace, arguments)
        else:
            wanted = {"format": arguments.format, "contents": arguments.contents, "since": arguments.since or ()}
            summary = client.export(working.writing(file.write), workspace, arguments.interval, **wanted)
    if arguments.json:
        output.print_json(summary, sys.stderr if arguments.output == "-" else sys.stdout)
    else:
        output.say(f"exported {headline(summary)}", sys.stderr)
        if arguments.format == "observed-effect" and summary.run:
            others = ", ".join(interval[:SHORT_ID] for interval in summary.run if interval != summary.id)
            output.say(f"the run's other workspaces have statements of their own: export {others}", sys.stderr)


def _export_coverage(client: Client, write: Callable[[bytes], object], workspace: str, arguments: Namespace) -> Summary:
    from observer.formats.monitor_coverage import record_of

    summary = client.perform(calls.showing(workspace, arguments.interval, lambda _: None, reads=False))
    if not all(part.sealed for part in (summary, *summary.shared)):
        raise Refused(f"interval {summary.id} is still open: only a sealed one can be exported")
    write(
        msgspec.json.format(msgspec.json.encode(record_of(summary, client.perform(Call(Pins(), Trust)).origin))) + b"\n"
    )
    return summary


def _pins() -> Trust:
    with Client() as client:
        return client.perform(Call(Pins(), Trust))


def trust(_: Namespace) -> None:
    output.print_json(_pins())


def key(arguments: Namespace) -> None:
    from journal.signatures import key_id
    from journal.storage.keyfile import public_pem

    pins = _pins()
    public = bytes.fromhex(pins.keys[-1])
    if arguments.json:
        output.print_json(
            {
                "id": key_id(public),
                "hex": public.hex(),
                "pem": public_pem(public),
                "verifier_key": str(NoteKey(pins.origin, PLAIN, public)),
            }
        )
    else:
        print(public_pem(public), end="")
