"""Launching a run: build its sandbox, have the broker inspect it and open the intervals, release the agent, seal."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import Protocol

from broker.protocol.address import short_address
from broker.protocol.replies import Done, Progress, Summary
from broker.protocol.requests import Mount
from isolation import host
from isolation.agent_home import AgentHome
from isolation.arguments import Layout
from isolation.relay import Relay
from isolation.sandbox import Given, Sandbox
from isolation.streams import Streams
from journal.errors import Exposed, Unreachable
from journal.paths import is_within, unspell
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import spelled
from observer.runs.attesting import wait_for_tick
from observer.runs.delegation_wire import LAUNCHER_SOCKET
from observer.runs.delegator import Delegator, Serve
from observer.runs.plan import RUN_SOCKET, RunPlan
from observer.runs.workspaces import cache_folder

# Takes the parent's plan, and all that a `Serve` does.
ServeDelegate = Callable[[RunPlan, socket.socket, int], None]


class Attendant(Protocol):
    """Whoever has the agent's streams."""

    given: Given

    def attend(self, sandbox: Sandbox, meanwhile: Callable[[], None] | None) -> None:
        """Release the agent, and return once it has ended."""

    def finish(self) -> None:
        """Nothing runs in the sandbox any more."""


class OwnStreams:
    def __init__(self) -> None:
        self._streams = Streams()
        self.given = Given(self._streams.replaced, bool(self._streams.terminal))

    def attend(self, sandbox: Sandbox, meanwhile: Callable[[], None] | None) -> None:
        self._streams.start()
        Relay(sandbox.gate, self._streams.terminal).run(meanwhile)

    def finish(self) -> None:
        self._streams.finish()


def launch(
    client: Client,
    plan: RunPlan,
    attendant: Attendant,
    serve_delegate: ServeDelegate,
    on_progress: Callable[[Progress | None], None] = lambda _: None,
    sealing: AbstractContextManager[object] | None = None,
) -> tuple[int, Summary]:
    """Returns the agent's exit status and the sealed run. If a step of the set-up fails, the agent never starts.

    `on_progress` is told what the broker has hashed, and None once that is over. `sealing` surrounds the seal.
    """
    client.connect()
    layout, private = plan.blueprint.layout, None
    with ExitStack() as kept, ExitStack() as running:
        for place, folder in layout.writable.items():
            if folder and folder != place:
                os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
                os.makedirs(folder, exist_ok=True)
        if plan.profile:
            private = AgentHome(plan.home, plan.profile, os.path.join(cache_folder(), "homes"))
            kept.callback(lambda: plan.notices.extend(private.problems))
            kept.callback(private.close)
            private.fill()
            layout = layout._replace(writable={**layout.writable, plan.home: private.folder})
        start = partial(_open, client, plan, attendant.given, partial(serve_delegate, plan), running, on_progress)
        try:
            sandbox, opened = start(layout)
        except Exposed as error:
            # Only the broker knows its own paths, and its scan has found the workspace's sockets.
            running.close()
            sandbox, opened = start(host.cover(layout, (os.fsdecode(unspell(path)) for path in error.paths)))
        finally:
            on_progress(None)
        if plan.attest:
            wait_for_tick(opened, 1)
        for provenance in plan.provenances:
            provenance.begin()
        attendant.attend(sandbox, private.return_credentials if private else None)
        status = sandbox.wait()
    attendant.finish()
    if plan.attest:
        # Whoever will not wait loses the statement, and still gets a complete interval.
        with suppress(KeyboardInterrupt):
            wait_for_tick(opened, 2)
    with sealing or nullcontext():
        try:
            sealed = client.perform(calls.sealing(opened.workspace, opened.id))
        except Unreachable:
            # The next broker seals the interval as incomplete, and says so.
            sealed = client.perform(calls.sealing(opened.workspace, opened.id))
    for provenance in plan.provenances:
        parts = (sealed, *sealed.shared)
        provenance.end(may_have_committed=any(part.counts.attempted or part.other_actors for part in parts))
    return status, sealed


def _open(
    client: Client,
    plan: RunPlan,
    given: Given,
    serve_delegate: Serve,
    running: ExitStack,
    on_progress: Callable[[Progress], None],
    layout: Layout,
) -> tuple[Sandbox, Summary]:
    with socket.socket(socket.AF_UNIX) as for_broker, socket.socket(socket.AF_UNIX) as for_launcher:
        # Once their names are gone from the host, the sockets can be reached only through the sandbox's mounts.
        with tempfile.TemporaryDirectory(prefix="observer-", dir=_outside(plan)) as folder:
            for place, listening in ((RUN_SOCKET, for_broker), (LAUNCHER_SOCKET, for_launcher)):
                path = os.path.join(folder, os.path.basename(place))
                with short_address(path) as address:
                    listening.bind(address)
                listening.listen(socket.SOMAXCONN)
                layout = layout._replace(shown={**layout.shown, place: path})
            # In this order, the sandbox ends first, and with it the delegates.
            running.enter_context(Delegator(for_launcher, serve_delegate))
            sandbox = running.enter_context(Sandbox(plan.blueprint._replace(layout=layout), given))
            for workspace, device in zip(plan.blueprint.views, sandbox.devices, strict=True):
                request = Mount(spelled(workspace), tuple(map(spelled, plan.mount_points[workspace])))
                client.perform(Call(request, Done), [device])
            sandbox.hand_over(sandbox.devices)
            sandbox.reach_gate()
        opening = Call(plan.request, Summary, on_progress=on_progress)
        opened = client.perform(opening, [sandbox.pidfd, for_broker.fileno(), *sandbox.listeners])
        sandbox.hand_over(sandbox.listeners)
        return sandbox, opened


def _outside(plan: RunPlan) -> str:
    """A place for temporary files that no view covers."""
    candidates = (os.path.realpath(tempfile.gettempdir()), "/tmp", "/var/tmp")
    return next(folder for folder in candidates if not is_within(folder, plan.mount_points))
