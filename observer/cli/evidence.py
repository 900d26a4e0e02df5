"""Handing evidence out: export, trust, key."""

import sys
from argparse import Namespace

from broker.protocol.requests import Pins
from journal.log.heads import Trust
from observer.cli import options, output
from observer.cli.summaries import headline
from observer.client.blocking import Client
from observer.client.core import Call


def export(arguments: Namespace) -> None:
    workspace = options.workspace_of(arguments)
    with Client() as client, output.OutputFile(arguments.output).writing() as file:
        since = arguments.since or ()
        summary = client.export(file.write, workspace, arguments.interval, contents=arguments.contents, since=since)
    if arguments.json:
        output.print_json(summary, sys.stderr if arguments.output == "-" else sys.stdout)
    else:
        output.say(f"exported {headline(summary)}", sys.stderr)


def _pins() -> Trust:
    with Client() as client:
        return client.perform(Call(Pins(), Trust))


def trust(_: Namespace) -> None:
    output.print_json(_pins())


def key(arguments: Namespace) -> None:
    from journal.signatures import key_id
    from journal.storage.keyfile import public_pem

    public = bytes.fromhex(_pins().keys[-1])
    if arguments.json:
        output.print_json({"id": key_id(public), "hex": public.hex(), "pem": public_pem(public)})
    else:
        print(public_pem(public), end="")
