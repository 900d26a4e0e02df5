"""A run as the broker holds it: its intervals, their views, its socket and its proxy."""

import os
import secrets
import socket
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import trio
from msgspec.structs import replace

from broker.daemon.connection import Connection
from broker.daemon.delegating import Delegator, Tickets
from broker.daemon.listening import Listener
from broker.daemon.registry import Registry
from broker.daemon.run_session import Part, RunSession
from broker.daemon.threads import in_own_thread
from broker.keeper.opening import Opening
from broker.keeper.recorder import IntervalRecorder
from broker.protocol.replies import Summary
from broker.protocol.requests import Mount, Open
from broker.seam import Descriptor, MountedView, Port, RunningProxy
from isolation.destinations import Destinations
from isolation.inspection import Claim, check_hidden, init_of
from isolation.processes import has_exited, pid_of, read_fields
from journal import records
from journal.errors import ObserverError, Refused, WrongCall
from journal.intervals import Confinement
from journal.paths import path_fault

_FUSE_DEVICE = os.makedev(10, 229)


class _Mounted(NamedTuple):
    view: MountedView
    # The mount's device number, where the kernel tells it.
    connection: str | None


class Run:
    """From its first mount to its seal. `private_paths` are the broker's own, which no sandbox may see."""

    def __init__(
        self, launcher: Connection, registry: Registry, private_paths: Sequence[str], tickets: Tickets
    ) -> None:
        self._launcher = launcher
        self._registry = registry
        self._private_paths = private_paths
        self._mounted: dict[str, _Mounted] = {}
        self._parts: list[Part] = []
        self._listener: Listener | None = None
        self._proxy: RunningProxy | None = None
        self._tickets = tickets
        self._delegator: Delegator | None = None

    async def mount(self, request: Mount, passed: list[int]) -> None:
        peer, access, allowance = self._launcher.peer, self._registry.access, self._launcher.allowance
        side = access.side(access.place_of(peer, request.workspace).owner)
        if request.workspace in self._mounted or any(map(path_fault, request.mount_points)):
            raise WrongCall("a run mounts each workspace once, with mount points inside it")

        def mount() -> _Mounted:
            status = os.fstat(passed[0]) if len(passed) == 1 else None
            if not status or not stat.S_ISCHR(status.st_mode) or status.st_rdev != _FUSE_DEVICE:
                raise WrongCall("a mount needs one descriptor, of /dev/fuse")
            connection = read_fields(f"/proc/self/fdinfo/{passed[0]}").get("fuse_connection")
            return _Mounted(side.view(passed[0], peer, list(request.mount_points)), connection)

        allowance.add_view()
        try:
            self._mounted[request.workspace] = await in_own_thread(mount)
        except BaseException:
            allowance.views -= 1
            raise

    async def open(self, request: Open, passed: list[int], nursery: trio.Nursery) -> Summary:
        launch, peer, permit = request.launch, self._launcher.peer, None
        assert launch
        if request.ticket:
            permit = self._tickets.look_up(request.ticket, peer)
            del self._tickets.permits[request.ticket]
            request = permit.request_like(request)
        ports: list[int | None] = [*([None] if launch.hosts else []), *launch.forward]
        pid = pid_of(passed[0]) if len(passed) == 2 + len(ports) else None
        if pid is None:
            raise WrongCall("a launch needs a pidfd of the waiting sandbox, the run's socket, and one for each port")
        requests = [
            request,
            *(replace(request, workspace=s.workspace, policy=s.policy, shared=(), command=()) for s in request.shared),
        ]
        workspaces = [each.workspace for each in requests]
        if tuple(workspaces[1:]) != launch.share or bool(ports) != (launch.network == "proxy"):
            raise WrongCall("the launch does not describe this request")
        if sorted(self._mounted) != (sorted(workspaces) if launch.workspace == "view" else []):
            raise WrongCall("each workspace of a run with views must be mounted first, and no other")
        for workspace in workspaces:
            self._registry.access.place_of(peer, workspace)
        # Hosts that are no hosts are refused before anything is opened.
        Destinations(launch.hosts)
        # The kernel shows all of a process only to its own user, and the run's connections are that user's too.
        init, side = init_of(pid, peer.pid), self._registry.access.side(peer.uid)

        views = {workspace: mounted.connection for workspace, mounted in self._mounted.items()}
        with _while_it_lives():
            # Not in a workspace's turn: others may be waiting for that, and this worker is the user's to stop.
            confinement = await in_own_thread(side.inspect, pid, peer.pid, Claim(launch, workspaces, views))

        def inspect(endpoints: Sequence[str]) -> Confinement:
            with _while_it_lives():
                # Through a view, a socket of the host's is only a name.
                check_hidden(pid, [*self._private_paths, *(views or endpoints)], self._registry.access.on_host)
                if has_exited(passed[0]) or not self._launcher.peer_is_alive():
                    raise ProcessLookupError
            return confinement

        for number, fd in enumerate(passed[1:]):
            _check_listening(fd, socket.AF_INET if number else socket.AF_UNIX)
        ids = permit.intervals if permit else tuple(secrets.token_hex(16) for _ in requests)
        for number, (interval, each) in enumerate(zip(ids, requests, strict=True)):
            opening = Opening(each, peer, inspect=inspect, interval=interval, run=ids if len(ids) > 1 else ())
            if permit:
                opening = opening._replace(parent=permit.parents[number], until=permit.until[number])
            lane, summary = await self._registry.open(opening, self._launcher.report_progress)
            mounted = self._mounted.get(summary.workspace)
            self._parts.append(Part(lane, summary, mounted.view if mounted else None))
            if mounted:
                commitment = lane.workspace.open_intervals[summary.id]
                recorder = IntervalRecorder(lane.workspace, commitment)
                await lane.call(mounted.view.activate, lane.workspace.worker, recorder, commitment)
        if ports:
            network = [Port(Descriptor(fd), port) for fd, port in zip(passed[2:], ports, strict=True)]
            self._proxy = await in_own_thread(side.proxy, network, launch.hosts, self._note)
        parts, home = self._parts, self._registry.home
        opened = [(lane, lane.workspace.open_intervals[summary.id]) for lane, summary, _ in parts]
        delegator = self._delegator = Delegator(
            self._registry, self._tickets, peer, opened, permit.depth if permit else 0
        )
        self._listener = Listener(
            socket.socket(fileno=os.dup(passed[1])),
            lambda accepted: RunSession(accepted, home, parts, init, delegator).serve(),
            self._registry.allowances,
            home.counters,
            maker=self._launcher.allowance,
        )
        nursery.start_soon(self._listener.run)
        return _combined([part.summary for part in parts])

    def _note(self, host: str, port: int, address: str, refusal: str) -> bool:
        lane, summary, _ = self._parts[0]
        event = records.Connection(summary.id, host, port, "refused" if refusal else "allowed", address, refusal)
        return not lane.workspace.commit([event]) and summary.id in lane.workspace.open_intervals

    async def end(self, lost: str = "") -> Summary | None:
        """Take in all that is under way, and seal. `lost` says why the run did not reach its end."""
        with trio.CancelScope(shield=True):
            if self._proxy:
                await in_own_thread(self._proxy.stop)
            if self._listener:
                await self._listener.finish()
            if self._delegator:
                self._delegator.end()
            failures = {}
            while self._mounted:
                workspace, mounted = self._mounted.popitem()
                failures[workspace] = await in_own_thread(mounted.view.stop)
                self._launcher.allowance.views -= 1
            summaries, failure = [], None
            for lane, summary, _ in self._parts:
                try:
                    why = lost or failures.get(summary.workspace, "")
                    summaries.append(await lane.call(lane.workspace.seal, summary.id, why))
                except ObserverError as error:
                    failure = error
            if failure:
                raise failure
        return _combined(summaries) if summaries else None


@contextmanager
def _while_it_lives() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ProcessLookupError):
        raise Refused("the sandbox or its launcher ended before it could be inspected") from None


def _combined(summaries: list[Summary]) -> Summary:
    return summaries[0].with_shared(summaries[1:])


def _check_listening(fd: int, family: int) -> None:
    with suppress(OSError):
        sock = socket.socket(fileno=fd)
        try:
            options = (socket.SO_DOMAIN, socket.SO_TYPE, socket.SO_ACCEPTCONN)
            if [sock.getsockopt(socket.SOL_SOCKET, option) for option in options] == [family, socket.SOCK_STREAM, 1]:
                return
        finally:
            sock.detach()
    raise WrongCall("after the pidfd, a launch takes a listening Unix socket, and then listening TCP sockets")
