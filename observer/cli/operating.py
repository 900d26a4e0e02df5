"""`observer broker`, and the version."""

import os
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from broker.protocol import requests
from broker.protocol.address import SOCKET_NAME, default_home
from broker.protocol.replies import BrokerStatus, Done, WitnessStatus
from isolation.processes import has_exited
from journal.errors import Busy, Unreachable, WrongCall
from journal.libc import pidfd_open
from observer.cli import metrics, options, output
from observer.cli.exits import UNDECIDABLE, YES
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.dialing import configured_socket
from observer.client.places import absolute

_STOP_SECONDS = 120
_FLAGS = {"serve": ("home", "guard", "config", "spawner"), "status": ("prometheus",), "install": ("dry_run",)}


def version(_: Namespace) -> None:
    from importlib.metadata import version as installed

    output.say(f"observer {installed('observer-broker')}")


def broker(arguments: Namespace) -> int | None:
    for action, flags in _FLAGS.items():
        if arguments.action != action and (flag := next((f for f in flags if getattr(arguments, f)), None)):
            elsewhere = ". Elsewhere, set OBSERVER_HOME" if flag == "home" else ""
            raise WrongCall(f"--{flag.replace('_', '-')} goes with `broker {action}`{elsewhere}")
    actions: dict[str, Callable[[Namespace], int | None]] = {
        "serve": _serve,
        "status": _status,
        "stop": _stop,
        "rotate": _rotate,
        "retire": _retire,
        "install": install_units,
    }
    return actions[arguments.action](arguments)


def _serve(arguments: Namespace) -> None:
    from broker.daemon.server import Settings, serve

    home = Path(arguments.home or default_home()).resolve()
    socket = Path(arguments.socket or os.environ.get("OBSERVER_SOCKET") or home / SOCKET_NAME).absolute()
    serve(Settings(home, socket, arguments.config, arguments.guard or (), arguments.spawner))


def install_units(arguments: Namespace, service: str = "broker") -> None:
    from observer.installing import SERVICES, install, planned_files

    options = (
        ["--listen", arguments.listen, *(["--name", arguments.name] if arguments.name else [])]
        if service == "witness"
        else []
    )
    files = planned_files(SERVICES[service], options)
    if not arguments.dry_run:
        install(SERVICES[service], files)
    if arguments.json:
        output.print_json({"installed": not arguments.dry_run, "files": files})
    elif arguments.dry_run:
        print("\n".join(f"# {path}\n{text}" for path, text in files.items()), end="")
    else:
        output.say(SERVICES[service].advice)


def _status(arguments: Namespace) -> int:
    with Client(arguments.socket, start=False) as client:
        status = client.perform(Call(requests.Status(), BrokerStatus))
    if arguments.prometheus:
        print("".join(metrics.prometheus_lines(status)), end="")
        return YES
    if arguments.json:
        output.print_json(status)
    else:
        for name, value in msgspec.structs.asdict(status).items():
            output.say(f"{name.replace('_', ' '):<20}{_in_words(value)}")
    return YES if status.health == "ok" else UNDECIDABLE


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{count} {kind}" for kind, count in value.items() if count]
    if isinstance(value, list):
        value = [f"{each.name} at size {each.size}" if isinstance(each, WitnessStatus) else each for each in value]
    return (", ".join(value) or "none") if isinstance(value, list) else str(value)


def _rotate(arguments: Namespace) -> None:
    from journal.log.heads import Trust
    from journal.signatures import key_id

    with Client(arguments.socket) as client:
        handover = client.perform(Call(requests.Rotate(), Trust)).handovers[-1].body
    old, new = (key_id(bytes.fromhex(key)) for key in (handover.old, handover.new))
    if arguments.json:
        output.print_json({"old": old, "new": new, "leaf": handover.index})
    else:
        output.say(f"handed over from key {old} to {new}; give witnesses and consumers a new `observer trust`")


def _stop(arguments: Namespace) -> None:
    with Client(arguments.socket, start=False) as client:
        try:
            pid = client.perform(Call(requests.Stop(), BrokerStatus)).pid
        except Unreachable:
            if configured_socket(arguments.socket):
                raise
            pid = None
    with suppress(ProcessLookupError):
        if pid:
            with open(pidfd_open(pid), "rb", buffering=0) as process:
                if not has_exited(process.fileno(), _STOP_SECONDS):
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
