"""`observer mcp`."""

import os
import sys
from argparse import ArgumentParser, Namespace

import trio
from msgspec.structs import replace

from broker.protocol.replies import Summary, Welcome
from journal.errors import Refused, WrongCall
from journal.paths import below
from observer.cli import options, output
from observer.cli.exits import UNDECIDABLE, YES
from observer.cli.flags import mcp as flags
from observer.cli.summaries import gap_lines, headline
from observer.cli.writing import opening
from observer.client.blocking import Client
from observer.client.dialing import configured_socket
from observer.client.places import absolute, spelled
from observer.mcp.intervals import OwnInterval, RunInterval
from observer.runs.installation import is_in_a_run
from observer.runs.plan import RUN_SOCKET
from observer.runs.settings import resolve
from observer.runs.workspaces import policy_of


def mcp(arguments: Namespace) -> int:
    # Standard output belongs to the protocol, so not even an error goes there.
    arguments.json = False
    options.require_folder(arguments)
    address = configured_socket(RUN_SOCKET if is_in_a_run() else None)
    with Client(address) as client:
        # An embedded broker is started only once it is needed.
        welcome = client.connect() if address else None
        interval = _of_the_run(arguments, client, welcome) if welcome and welcome.workspace else _own(arguments, client)
        try:
            from observer.mcp.server import serve
        except ImportError as error:
            raise WrongCall(f"this needs the MCP SDK 2.4: pip install 'observer-broker[mcp]' ({error})") from None
        try:
            trio.run(serve, interval)
        finally:
            if summary := interval.seal():
                _announce(summary)
    return UNDECIDABLE if summary and summary.status != "complete" else YES


def _of_the_run(arguments: Namespace, client: Client, welcome: Welcome) -> RunInterval:
    flags.mcp(parser := ArgumentParser())
    unset = vars(parser.parse_args([]))
    if given := [key for key, nothing in unset.items() if key != "name" and getattr(arguments, key) != nothing]:
        names = ", ".join(f"--{key.replace('_', '-')}" for key in given)
        raise WrongCall(f"inside a run, the run's authority holds: give {names} to `observer run` instead")
    assert welcome.workspace and welcome.interval
    here = absolute(arguments.folder)
    shared = ((workspace, each) for workspace, each in welcome.shared.items() if below(workspace, here) is not None)
    return RunInterval(client, *next(shared, (welcome.workspace, welcome.interval)))


def _own(arguments: Namespace, client: Client) -> OwnInterval:
    workspace, home = options.workspace_of(arguments), os.path.realpath(os.path.expanduser("~"))
    # Some harnesses start their servers in / or in HOME.
    if below(workspace, home) is not None:
        raise Refused(f"{workspace} holds your HOME, so it cannot be a workspace: name a project with -C")
    resolved = resolve(options.settings_of(arguments), workspace)
    for notice in resolved.notices:
        output.say(f"observer: {notice}", sys.stderr)
    name, policy = spelled(resolved.settings.name or "mcp"), policy_of(resolved.settings, workspace)
    return OwnInterval(client, replace(opening(arguments), name=name, policy=policy), workspace, home)


def _announce(summary: Summary) -> None:
    for line in (f"observer: sealed {headline(summary)}", *(f"  gap {gap}" for gap in gap_lines(summary.gaps))):
        output.say(line, sys.stderr)
