"""Launching a run: build its sandbox, have the broker inspect it and open the intervals, release the agent, seal."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress

from broker.protocol.address import short_address
from broker.protocol.replies import Done, Progress, Summary
from broker.protocol.requests import Mount
from isolation import host
from isolation.agent_home import AgentHome
from isolation.arguments import Layout
from isolation.programs import is_within
from isolation.sandbox import Sandbox
from isolation.streams import Streams
from journal.errors import Exposed, Unreachable
from journal.paths import unspell
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import spelled
from observer.runs.attesting import wait_for_tick
from observer.runs.plan import RUN_SOCKET, RunPlan
from observer.runs.workspaces import cache_folder


def launch(client: Client, plan: RunPlan, on_progress: Callable[[Progress | None], None]) -> tuple[int, Summary]:
    """Returns the agent's exit status and the sealed run. If a step of the set-up fails, the agent never starts.

    `on_progress` is told what the broker has hashed, and None once that is over.
    """
    client.connect()
    streams, layout, private = Streams(), plan.blueprint.layout, None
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
        try:
            sandbox, opened = _open(client, plan, layout, streams, running, on_progress)
        except Exposed as error:
            # Only the broker knows its own paths, and its scan has found the workspace's sockets.
            running.close()
            layout = host.cover(layout, (os.fsdecode(unspell(path)) for path in error.paths))
            sandbox, opened = _open(client, plan, layout, streams, running, on_progress)
        finally:
            on_progress(None)
        if plan.attest:
            wait_for_tick(opened, 1)
        for provenance in plan.provenances:
            provenance.begin()
        streams.start()
        status = sandbox.run(private.return_credentials if private else None)
    streams.finish()
    if plan.attest:
        # Whoever will not wait loses the statement, and still gets a complete interval.
        with suppress(KeyboardInterrupt):
            wait_for_tick(opened, 2)
    try:
        sealed = client.perform(calls.sealing(opened.workspace, opened.id))
    except Unreachable:
        # The next broker seals the interval as incomplete, and says so.
        sealed = client.perform(calls.sealing(opened.workspace, opened.id))
    for provenance in plan.provenances:
        provenance.end(may_have_committed=any(part.counts.attempted for part in (sealed, *sealed.shared)))
    return status, sealed


def _open(
    client: Client,
    plan: RunPlan,
    layout: Layout,
    streams: Streams,
    running: ExitStack,
    on_progress: Callable[[Progress], None],
) -> tuple[Sandbox, Summary]:
    with socket.socket(socket.AF_UNIX) as listening:
        # Once its name is gone from the host, the socket can be reached only through the sandbox's mount.
        with tempfile.TemporaryDirectory(prefix="observer-", dir=_outside(plan)) as folder:
            path = os.path.join(folder, "socket")
            with short_address(path) as address:
                listening.bind(address)
            listening.listen(socket.SOMAXCONN)
            layout = layout._replace(shown={**layout.shown, RUN_SOCKET: path})
            sandbox = running.enter_context(Sandbox(plan.blueprint._replace(layout=layout), streams))
            for workspace, device in zip(plan.blueprint.views, sandbox.devices, strict=True):
                request = Mount(spelled(workspace), tuple(map(spelled, plan.mount_points[workspace])))
                client.perform(Call(request, Done), [device])
            sandbox.hand_over(sandbox.devices)
            sandbox.reach_gate()
        opening = Call(plan.request, Summary, on_progress=on_progress)
        opened = client.perform(opening, [sandbox.pidfd, listening.fileno(), *sandbox.listeners])
        sandbox.hand_over(sandbox.listeners)
        return sandbox, opened


def _outside(plan: RunPlan) -> str:
    """A place for temporary files that no view covers."""
    candidates = (os.path.realpath(tempfile.gettempdir()), "/tmp", "/var/tmp")
    return next(folder for folder in candidates if not is_within(folder, plan.mount_points))
