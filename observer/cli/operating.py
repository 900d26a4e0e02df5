"""`observer broker`, and the version."""

import os
import pwd
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import msgspec

from broker.protocol import requests
from broker.protocol.address import SOCKET_NAME, default_home
from broker.protocol.replies import BrokerStatus, Done
from isolation.processes import has_exited
from journal.errors import Busy, Unreachable, WrongCall
from journal.paths import below
from observer.cli import options, output
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.dialing import configured_socket
from observer.client.places import absolute

_STOP_SECONDS = 120


def version(_: Namespace) -> None:
    from importlib.metadata import version as installed

    output.say(f"observer {installed('observer-broker')}")


def broker(arguments: Namespace) -> None:
    if arguments.action != "serve" and (arguments.home or arguments.guard):
        raise WrongCall("--home and --guard go with `broker serve`. Elsewhere, set OBSERVER_HOME")
    {"serve": _serve, "status": _status, "stop": _stop, "retire": _retire}[arguments.action](arguments)


def _serve(arguments: Namespace) -> None:
    from broker.daemon.server import Settings, serve

    home = Path(arguments.home or default_home()).resolve()
    socket = Path(configured_socket(arguments.socket) or home / SOCKET_NAME).absolute()
    guarded = dict(map(_guard, arguments.guard or ()))
    if any(below(outer, inner) for outer in guarded for inner in guarded):
        raise WrongCall("one guarded folder lies inside another")
    serve(Settings(home, socket, guarded))


def _guard(setting: str) -> tuple[str, frozenset[int]]:
    folder, _, users = setting.rpartition("=")
    if not os.path.isdir(folder) or os.stat(folder).st_uid != os.geteuid():
        raise WrongCall(f"--guard {setting}: write DIR=USER[,USER], with a folder that the broker's user owns")
    try:
        uids = frozenset(int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid for user in users.split(","))
    except KeyError:
        raise WrongCall(f"--guard {setting}: one of these users does not exist") from None
    return absolute(folder), uids


def _status(arguments: Namespace) -> None:
    with Client(arguments.socket, start=False) as client:
        status = client.perform(Call(requests.Status(), BrokerStatus))
    if arguments.json:
        output.print_json(status)
    else:
        for name, value in msgspec.structs.asdict(status).items():
            output.say(f"{name.replace('_', ' '):<16}{value}")


def _stop(arguments: Namespace) -> None:
    with Client(arguments.socket, start=False) as client:
        try:
            pid = client.perform(Call(requests.Stop(), BrokerStatus)).pid
        except Unreachable:
            if configured_socket(arguments.socket):
                raise
            pid = None
    with suppress(ProcessLookupError):
        if pid and not has_exited(os.pidfd_open(pid), _STOP_SECONDS):
            raise Busy(f"the broker (pid {pid}) is still finishing its work")
    if arguments.json:
        output.print_json({"stopped": pid})
    else:
        output.say(f"stopped the broker (pid {pid})" if pid else "no broker was running")


def _retire(arguments: Namespace) -> None:
    workspace = absolute(options.workspace_of(arguments))
    with Client(arguments.socket) as client:
        client.perform(Call(requests.Retire(workspace), Done))
    if arguments.json:
        output.print_json({"retired": workspace})
    else:
        output.say(f"set the history of {workspace} aside; its next interval will carry the gap history-lost")
