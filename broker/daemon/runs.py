"""A run as the broker holds it: its intervals, their views, its socket and its proxy."""

import os
import secrets
import socket
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from broker.daemon.connection import Connection
from broker.daemon.lane import Lane
from broker.daemon.listening import Listener
from broker.daemon.registry import Registry
from broker.daemon.run_session import Part, RunSession
from broker.keeper.opening import Opening
from broker.keeper.recorder import IntervalRecorder
from broker.protocol.replies import Summary
from broker.protocol.requests import Mount, Open
from broker.view.server import View
from isolation.destinations import Destinations
from isolation.inspection import Claim, init_of, inspect_sandbox
from isolation.processes import has_exited, pid_of, read_fields
from isolation.proxy import Proxy
from journal import records
from journal.errors import ObserverError, Refused, WrongCall
from journal.intervals import Confinement
from journal.paths import path_fault

_FUSE_DEVICE = os.makedev(10, 229)


@dataclass(frozen=True)
class _Mounted:
    view: View
    # The mount's device number, where the kernel tells it.
    connection: str | None


class Run:
    """From its first mount to its seal. `private_paths` are the broker's own, which no sandbox may see."""

    def __init__(self, launcher: Connection, registry: Registry, private_paths: Sequence[str]) -> None:
        self._launcher = launcher
        self._registry = registry
        self._private_paths = private_paths
        self._mounted: dict[str, _Mounted] = {}
        self._parts: list[Part] = []
        self._listener: Listener | None = None
        self._network = trio.CancelScope()

    def mount(self, request: Mount, passed: list[int]) -> None:
        self._registry.authorize(self._launcher.peer, request.workspace)
        status = os.fstat(passed[0]) if len(passed) == 1 else None
        if not status or not stat.S_ISCHR(status.st_mode) or status.st_rdev != _FUSE_DEVICE:
            raise WrongCall("a mount needs one descriptor, of /dev/fuse")
        if request.workspace in self._mounted or any(map(path_fault, request.mount_points)):
            raise WrongCall("a run mounts each workspace once, with mount points inside it")
        connection = read_fields(f"/proc/self/fdinfo/{passed[0]}").get("fuse_connection")
        view = View(os.dup(passed[0]), self._launcher.peer, list(request.mount_points))
        self._mounted[request.workspace] = _Mounted(view, connection)

    async def open(self, request: Open, passed: list[int], nursery: trio.Nursery) -> Summary:
        launch, peer = request.launch, self._launcher.peer
        assert launch
        ports: list[int | None] = [*([None] if launch.hosts else []), *launch.forward]
        pid = pid_of(passed[0]) if len(passed) == 2 + len(ports) else None
        if pid is None:
            raise WrongCall("a launch needs a pidfd of the waiting sandbox, the run's socket, and one for each port")
        requests = [
            request,
            *(replace(request, workspace=s.workspace, policy=s.policy, shared=()) for s in request.shared),
        ]
        workspaces = [each.workspace for each in requests]
        if tuple(workspaces[1:]) != launch.share or bool(ports) != (launch.network == "proxy"):
            raise WrongCall("the launch does not describe this request")
        if sorted(self._mounted) != (sorted(workspaces) if launch.workspace == "view" else []):
            raise WrongCall("each workspace of a run with views must be mounted first, and no other")
        for workspace in workspaces:
            self._registry.authorize(peer, workspace)
        init, destinations = init_of(pid, peer.pid), Destinations(launch.hosts)

        def inspect(endpoints: Sequence[str]) -> Confinement:
            views = {workspace: mounted.connection for workspace, mounted in self._mounted.items()}
            # Through a view, a socket of the host's is only a name.
            claim = Claim(launch, workspaces, views, [*self._private_paths, *(() if views else endpoints)])
            confinement = None
            with suppress(FileNotFoundError, ProcessLookupError):
                confinement = inspect_sandbox(pid, peer.pid, claim)
            if not confinement or has_exited(passed[0]) or not self._launcher.peer_is_alive():
                raise Refused("the sandbox or its launcher ended before it could be inspected")
            return confinement

        with ExitStack() as on_failure:
            own, *network = (
                on_failure.enter_context(_listening(fd, socket.AF_INET if number else socket.AF_UNIX))
                for number, fd in enumerate(passed[1:])
            )
            ids = tuple(secrets.token_hex(16) for _ in requests)
            for interval, each in zip(ids, requests, strict=True):
                ownership = self._registry.ownership(each.workspace)
                opening = Opening(each, peer, ownership, inspect, interval, ids if len(ids) > 1 else ())
                lane, summary = await self._registry.open(opening, self._launcher.report_progress)
                self._parts.append(Part(lane, summary, self._activate(lane, summary)))
            on_failure.pop_all()

        parts, home = self._parts, self._registry.home
        self._listener = Listener(own, lambda accepted: RunSession(accepted, home, parts, init).serve())
        nursery.start_soon(self._listener.run)
        nursery.start_soon(self._serve_network, Proxy(destinations, self._note), list(zip(network, ports, strict=True)))
        return _combined([part.summary for part in parts])

    def _activate(self, lane: Lane, summary: Summary) -> View | None:
        if mounted := self._mounted.get(summary.workspace):
            commitment = lane.workspace.open_intervals[summary.id]
            mounted.view.activate(
                lane.worker, IntervalRecorder(lane.workspace, commitment), commitment, lane.workspace.spool
            )
        return mounted.view if mounted else None

    async def _serve_network(self, proxy: Proxy, listeners: list[tuple[socket.socket, int | None]]) -> None:
        with self._network:
            async with trio.open_nursery() as nursery:
                for listening, port in listeners:
                    nursery.start_soon(proxy.serve, listening, port)

    async def _note(self, host: str, port: int, address: str, refusal: str) -> None:
        lane, summary, _ = self._parts[0]
        event = records.Connection(summary.id, host, port, "refused" if refusal else "allowed", address, refusal)
        if await lane.call(lane.workspace.commit, [event]) or summary.id not in lane.workspace.open_intervals:
            # What cannot be recorded is not connected.
            raise trio.BrokenResourceError

    async def end(self, lost: str = "") -> Summary | None:
        """Take in all that is under way, and seal. `lost` says why the run did not reach its end."""
        self._network.cancel()
        with trio.CancelScope(shield=True):
            if self._listener:
                await self._listener.finish()
            while self._mounted:
                await trio.to_thread.run_sync(self._mounted.popitem()[1].view.stop)
            summaries, failure = [], None
            for lane, summary, view in self._parts:
                try:
                    summaries.append(
                        await lane.call(lane.workspace.seal, summary.id, lost or (view.failure if view else ""))
                    )
                except ObserverError as error:
                    failure = error
            if failure:
                raise failure
        return _combined(summaries) if summaries else None


def _combined(summaries: list[Summary]) -> Summary:
    return summaries[0].with_shared(summaries[1:])


def _listening(fd: int, family: int) -> socket.socket:
    with suppress(OSError), socket.fromfd(fd, family, socket.SOCK_STREAM) as sock:
        options = (socket.SO_DOMAIN, socket.SO_TYPE, socket.SO_ACCEPTCONN)
        if [sock.getsockopt(socket.SOL_SOCKET, option) for option in options] == [family, socket.SOCK_STREAM, 1]:
            return sock.dup()
    raise WrongCall("after the pidfd, a launch takes a listening Unix socket, and then listening TCP sockets")
