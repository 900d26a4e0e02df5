"""Launching a run: build its sandbox, have the broker inspect it and open the interval, release the agent, seal."""

import os
import shlex
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import NamedTuple

from msgspec.structs import replace

from broker.protocol.address import short_address
from broker.protocol.replies import Summary
from broker.protocol.requests import Open
from isolation import host
from isolation.arguments import Layout
from isolation.sandbox import Sandbox
from isolation.streams import Streams
from journal.authority import Policy
from journal.errors import Exposed, Unreachable
from journal.paths import unspell
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call

RUN_SOCKET, TOOLS = "/run/observer/broker.sock", "/run/observer/bin"
# What the host's tools run or obey without asking. Whole folders, so that no link or rename can bring one in.
PROTECTED = (".git", ".envrc", ".vscode", ".claude", ".mcp.json", "observer.toml")
_OUR_PACKAGES = ("observer", "broker", "isolation", "journal")
_MAX_LINK_HOPS = 40


class Run(NamedTuple):
    request: Open
    command: Sequence[str]
    cwd: str
    # Host paths to show read-only, and variables to set.
    readable: Sequence[str]
    variables: Mapping[str, str]


def with_protection(policy: Policy) -> Policy:
    return replace(policy, deny=tuple(dict.fromkeys((*policy.deny, *PROTECTED))))


def launch(client: Client, run: Run) -> tuple[int, Summary]:
    """Returns the agent's exit status and the sealed interval. If a step of the set-up fails, it never starts."""
    client.connect()
    home = os.path.expanduser("~")
    workspace = os.fsdecode(unspell(run.request.workspace))
    layout = host.lay_out(run.cwd, home, [workspace, *run.readable, *_own_installation()], _tools())
    environment = host.environment(layout, home, TOOLS, {**run.variables, "OBSERVER_SOCKET": RUN_SOCKET})
    streams = Streams()
    with ExitStack() as running:
        try:
            sandbox, opened = _open(client, run, layout, environment, streams, running)
        except Exposed as error:
            # Only the broker knows its own paths, and its scan has found the workspace's sockets.
            running.close()
            layout = host.cover(layout, (os.fsdecode(unspell(path)) for path in error.paths))
            sandbox, opened = _open(client, run, layout, environment, streams, running)
        streams.start()
        status = sandbox.run()
    streams.finish()
    try:
        return status, client.perform(calls.sealing(opened.workspace, opened.id))
    except Unreachable:
        # The next broker seals the interval as incomplete, and says so.
        return status, client.perform(calls.sealing(opened.workspace, opened.id))


def _open(
    client: Client, run: Run, layout: Layout, environment: Mapping[str, str], streams: Streams, running: ExitStack
) -> tuple[Sandbox, Summary]:
    with socket.socket(socket.AF_UNIX) as listening:
        # Once its name is gone from the host, the socket can be reached only through the sandbox's mount.
        with tempfile.TemporaryDirectory(prefix="observer-") as folder:
            path = os.path.join(folder, "socket")
            with short_address(path) as address:
                listening.bind(address)
            listening.listen(socket.SOMAXCONN)
            layout = layout._replace(shown={**layout.shown, RUN_SOCKET: path})
            sandbox = running.enter_context(Sandbox(layout, run.command, environment, streams))
        return sandbox, client.perform(Call(run.request, Summary), (sandbox.pidfd, listening.fileno()))


def _tools() -> dict[str, str]:
    python = shlex.quote(sys.executable)
    if search_path := os.environ.get("PYTHONPATH"):
        python = f"env PYTHONPATH={shlex.quote(search_path)} {python}"
    return {
        f"{TOOLS}/observer": f'#!/bin/sh\nexec {python} -P -m observer "$@"\n',
        f"{TOOLS}/observer-python": f'#!/bin/sh\nexec {python} "$@"\n',
    }


def _own_installation() -> Iterator[str]:
    """What the command and the client need inside. Never a whole prefix, which could be somebody's HOME."""
    prefixes, interpreter = {sys.prefix, sys.base_prefix}, sys.executable
    for _ in range(_MAX_LINK_HOPS):
        if not os.path.islink(interpreter):
            break
        interpreter = os.path.normpath(os.path.join(os.path.dirname(interpreter), os.readlink(interpreter)))
        yield interpreter
    parts = (os.path.join(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg"))
    yield from filter(os.path.exists, parts)
    for package in (*_OUR_PACKAGES, "msgspec"):
        spec = find_spec(package)
        assert spec and spec.origin
        folder = os.path.dirname(spec.origin)
        # Ours may lie in a checkout. The libraries lie together.
        yield folder if package in _OUR_PACKAGES else os.path.dirname(folder)
