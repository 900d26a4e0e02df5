"""The keeper's hold on one user's worker process. Its user can stop or kill it, so every call here may block."""

import socket
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any
from weakref import WeakSet

from broker.privilege import calls
from broker.privilege.channel import Channel
from broker.privilege.remote_worker import RemoteWorker
from broker.privilege.spawner import UID
from broker.protocol.address import short_address
from broker.seam import FolderFacts, Note, Port, Recorder, Worker, WorkerLost
from isolation.inspection import Claim
from journal.intervals import Commitment, Confinement
from journal.records import Peer

# The keeper holds every loaded tree in memory.
MAX_FILES = 2_000_000
_SPAWN_SECONDS = 60


class RemoteSide:
    """See `broker.seam.WorkerSide`. The process is started when it is needed, and again once it has ended."""

    def __init__(self, spawner: str, uid: int, build: str) -> None:
        self._spawner, self._uid, self._build = spawner, uid, build
        self._lock = threading.Lock()
        self._control: Channel | None = None
        self._channels: WeakSet[Channel] = WeakSet()
        self._files: dict[object, int] = {}
        self._is_aborted = False

    def abort(self) -> None:
        """End every call, and with that the process."""
        self._is_aborted = True
        for channel in list(self._channels):
            channel.hang_up()

    def channel(self, sock: socket.socket, protocol: type, answers: type = object, server: object = None) -> Channel:
        self._channels.add(channel := Channel(sock, protocol, answers, server))
        return channel

    def _spawn(self) -> Channel:
        sock = socket.socket(socket.AF_UNIX)
        control = self.channel(sock, calls.ControlCalls)
        try:
            sock.settimeout(_SPAWN_SECONDS)
            with short_address(self._spawner) as address:
                sock.connect(address)
            sock.sendall(UID.pack(self._uid))
            answer = sock.recv(4096).decode(errors="replace")
            sock.settimeout(None)
            if answer != "\n":
                raise WorkerLost(answer.strip() or "the spawner ended without an answer")
            if control.call("build") != self._build:
                raise WorkerLost("Observer was upgraded since the broker started, so restart the broker")
        except (OSError, WorkerLost) as error:
            control.close()
            cause = f"{self._spawner}: {error.strerror or error}" if isinstance(error, OSError) else error
            raise WorkerLost(f"no worker can be started for uid {self._uid}: {cause}") from None
        return control

    def open(self, purpose: calls.Purpose, protocol: type) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            if self._is_aborted:
                raise WorkerLost("the broker is stopping")
            if self._control:
                # An idle worker ends by itself.
                with suppress(WorkerLost):
                    self._control.call("serve", purpose, theirs.fileno())
                    return self.channel(ours, protocol)
                self._control.close()
                self._control = None
            self._control = self._spawn()
            self._control.call("serve", purpose, theirs.fileno())
            return self.channel(ours, protocol)

    def ask(self, question: str, *arguments: object) -> Any:
        with closing(self.open("questions", calls.QuestionCalls)) as channel:
            return channel.call(question, *arguments)

    def count_files(self, holder: object, files: int) -> None:
        self._files[holder] = files
        if not files:
            del self._files[holder]
        elif sum(list(self._files.values())) > MAX_FILES:
            raise WorkerLost(f"the workspaces that one user has open may hold {MAX_FILES:,} files in all")

    def worker(self, workspace: str) -> RemoteWorker:
        return RemoteWorker(self, workspace)

    def folder(self, path: str, guarded: bool) -> FolderFacts:
        facts: FolderFacts = self.ask("folder", path, guarded)
        return facts

    def inspect(self, pid: int, launcher: int, claim: Claim) -> Confinement:
        confinement: Confinement = self.ask("inspect", pid, launcher, claim)
        return confinement

    def view(self, device: int, owner: Peer, mount_points: list[str]) -> "_RemoteView":
        view = _RemoteView(self, self.open("view", calls.ViewCalls))
        view.control.call("mount", device, owner, mount_points)
        return view

    def proxy(self, ports: Sequence[Port], hosts: Sequence[str], note: Note) -> "_RemoteProxy":
        proxy = _RemoteProxy(self.open("proxy", calls.ProxyCalls), note)
        ours, theirs = socket.socketpair()
        with theirs:
            proxy.control.call("start", list(ports), list(hosts), theirs.fileno())
        proxy.answer_in_thread(self.channel(ours, object, calls.NoteCalls, proxy))
        return proxy


class _Attached:
    """Something that runs in the worker, and calls the keeper on a channel of its own."""

    def __init__(self, control: Channel) -> None:
        self.control = control
        self._answering: tuple[threading.Thread, Channel] | None = None

    def _answer(self, channel: Channel) -> None:
        channel.answer_all()

    def answer_in_thread(self, channel: Channel) -> None:
        self._answering = threading.Thread(target=self._answer, args=(channel,), daemon=True), channel
        self._answering[0].start()

    def _stop(self) -> str:
        try:
            return self.control.call("stop") or ""
        except WorkerLost as error:
            return str(error)
        finally:
            self.control.close()
            if self._answering:
                thread, channel = self._answering
                channel.hang_up()
                thread.join()
                channel.close()


class _RemoteProxy(_Attached):
    def __init__(self, control: Channel, note: Note) -> None:
        super().__init__(control)
        self._note = note

    def note(self, host: str, port: int, address: str, refusal: str) -> bool:
        return self._note(host, port, address, refusal)

    def stop(self) -> None:
        self._stop()


class _RemoteView(_Attached):
    def __init__(self, side: RemoteSide, control: Channel) -> None:
        super().__init__(control)
        self._side = side
        self._lock = threading.Lock()

    def activate(self, worker: Worker, recorder: Recorder, commitment: Commitment) -> None:
        assert isinstance(worker, RemoteWorker)
        ours, theirs = socket.socketpair()
        channel = self._side.channel(ours, calls.WorkspaceCalls, Recorder, recorder)
        self._worker = worker
        token = worker.add_view(channel)
        self.answer_in_thread(channel)
        with theirs:
            self.control.call("activate", token, commitment, theirs.fileno())

    def _answer(self, channel: Channel) -> None:
        self._worker.answer_view(channel)

    def settle(self, peer: Peer, asked: list[str], written: dict[str, str | None]) -> dict[str, str]:
        # If the worker is gone, the request that follows says so.
        with self._lock, suppress(WorkerLost):
            return dict(self.control.call("settle", peer, asked, written))
        return {}

    def stop(self) -> str:
        with self._lock:
            return self._stop()
