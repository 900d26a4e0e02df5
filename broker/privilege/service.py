"""One user's worker process. It has that user's permissions, no key and no capability, and ends with its keeper."""

import os
import socket
import threading
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NoReturn

import structlog

from broker import process
from broker.build import build_digest
from broker.privilege import calls
from broker.privilege.channel import Channel
from broker.privilege.local import LocalSide, ProxyThread
from broker.protocol.replies import Progress
from broker.pulse import Pulse
from broker.seam import Denial, Descriptor, Findings, Intent, Opened, Port, Recorder, WorkerLost
from broker.view.server import View
from broker.worker.local import LocalWorker
from isolation.inspection import ON_HOST
from journal.intervals import Commitment
from journal.mandates import Standing
from journal.records import Peer

_IDLE_SECONDS = 60

log = structlog.get_logger()


def _own_socket(passed: int) -> socket.socket:
    return socket.socket(fileno=os.dup(passed))


class _Side(LocalSide):
    def __init__(self) -> None:
        super().__init__(Path("/var/tmp"), ON_HOST)
        self.workers: dict[int, _Worker] = {}

    def hashed(self, token: int) -> Progress:
        worker = self.workers.get(token)
        return worker.hashed() if worker else Progress()


class _Worker(LocalWorker):
    """Its user can stop this process, while the keeper runs on."""

    def __init__(self, workspace: str) -> None:
        super().__init__(workspace)
        self._pulse = Pulse()

    def attach(self) -> None:
        super().attach()
        self._pulse.start()

    def detach(self) -> None:
        self._pulse.stop()
        super().detach()

    def _with_stalls(self, findings: Findings) -> Findings:
        findings.blind += self._pulse.take_stalls()
        return findings

    def look(self, paths: Collection[str]) -> Findings:
        return self._with_stalls(super().look(paths))

    def rescan(self, *, complete: bool) -> Findings:
        return self._with_stalls(super().rescan(complete=complete))


class _WorkspaceServer:
    def __init__(self, side: _Side) -> None:
        self._side, self._token, self._turns = side, -1, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._side.workers[self._token], name)

    def begin(self, token: int, workspace: str) -> int:
        self._token, self._side.workers[token] = token, _Worker(workspace)
        return os.dup(self.prompt_descriptor())

    def take_turn(self) -> None:
        self.turn().acquire()
        self._turns += 1

    def end_turn(self) -> None:
        self._turns -= 1
        self.turn().release()

    def end(self) -> None:
        if self._token in self._side.workers:
            while self._turns:
                self.end_turn()
            with self.turn():
                self._side.workers.pop(self._token).close()


class _Recorder:
    """The keeper's calls come back on this channel and so to this thread, which has the worker's turn."""

    def __init__(self, channel: Channel, worker: LocalWorker) -> None:
        self._channel, self._worker = channel, worker

    def _call(self, name: str, *arguments: object) -> Any:
        with self._worker.turn():
            return self._channel.call(name, *arguments)

    def submit(self, items: Sequence[Intent | Opened]) -> list[Denial | None]:
        denials: list[Denial | None] = self._call("submit", items)
        return denials

    def look(self, paths: Collection[str]) -> None:
        self._call("look", list(paths))

    def room(self) -> int:
        return int(self._channel.call("room"))

    def standing(self) -> Standing:
        standing: Standing = self._call("standing")
        return standing


class _ViewServer:
    def __init__(self, side: _Side) -> None:
        self._side = side
        self._view: View | None = None
        self._channel: Channel | None = None

    def mount(self, device: Descriptor, owner: Peer, mount_points: list[str]) -> None:
        self._view = self._side.view(device, owner, mount_points)

    def activate(self, token: int, commitment: Commitment, channel: Descriptor) -> None:
        assert self._view
        worker = self._side.workers[token]
        self._channel = Channel(_own_socket(channel), Recorder, calls.WorkspaceCalls, worker)
        self._view.activate(worker, _Recorder(self._channel, worker), commitment)

    def settle(self, peer: Peer, asked: list[str], written: dict[str, str | None]) -> dict[str, str]:
        assert self._view
        return self._view.settle(peer, asked, written)

    def stop(self) -> str:
        view, self._view = self._view, None
        failure = view.stop() if view else ""
        if self._channel:
            self._channel.close()
        return failure

    end = stop


class _ProxyServer:
    def __init__(self, side: _Side) -> None:
        self._side = side
        self._running: tuple[ProxyThread, Channel] | None = None

    def start(self, ports: list[Port], hosts: list[str], channel: Descriptor) -> None:
        notes = Channel(_own_socket(channel), calls.NoteCalls)

        def note(*event: object) -> bool:
            with suppress(WorkerLost):
                return bool(notes.call("note", *event))
            return False

        self._running = self._side.proxy(ports, hosts, note), notes

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].stop()
            running[1].close()

    end = stop


class _Control:
    def __init__(self) -> None:
        self._side = _Side()
        self.threads: list[threading.Thread] = []

    def build(self) -> str:
        return build_digest()

    def serve(self, purpose: calls.Purpose, channel: Descriptor) -> None:
        thread = threading.Thread(target=self._answer, args=(purpose, _own_socket(channel)), name=purpose, daemon=True)
        thread.start()
        self.threads = [thread, *(each for each in self.threads if each.is_alive())]

    def _answer(self, purpose: calls.Purpose, sock: socket.socket) -> None:
        protocol, make = {
            "questions": (calls.QuestionCalls, None),
            "workspace": (calls.WorkspaceCalls, _WorkspaceServer),
            "view": (calls.ViewCalls, _ViewServer),
            "proxy": (calls.ProxyCalls, _ProxyServer),
        }[purpose]
        server: Any = make(self._side) if make else None
        with closing(Channel(sock, answers=protocol, server=server or self._side)) as channel:
            channel.answer_all()
        if server:
            server.end()


def serve(keeper: socket.socket) -> NoReturn:
    process.prepare()
    control = _Control()
    channel = Channel(keeper, answers=calls.ControlCalls, server=control)
    log.info("worker_started", uid=os.getuid(), pid=os.getpid())
    process.settle()
    with suppress(WorkerLost):
        while (is_called := channel.has_news(_IDLE_SECONDS)) or any(each.is_alive() for each in control.threads):
            if is_called:
                channel.answer_next()
    log.info("worker_stopped", uid=os.getuid())
    # Nothing may go on changing a tree that the next keeper is about to recover.
    os._exit(0)
