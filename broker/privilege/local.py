"""The worker's side of the seam, in this very process."""

import os
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import trio

from broker.seam import FolderFacts, Note, Port
from broker.view.server import View
from broker.worker.guarding import first_open_to_others
from broker.worker.local import LocalWorker, open_workspace
from isolation.destinations import Destinations
from isolation.inspection import Claim, inspect_sandbox
from journal.intervals import Confinement
from journal.paths import unspell
from journal.records import Peer


class LocalSide:
    """See `broker.seam.WorkerSide`. `host` is a process that sees the machine's mounts as they are."""

    def __init__(self, spool: Path, host: str = "self") -> None:
        self._spool, self._host = spool, host

    def worker(self, workspace: str) -> LocalWorker:
        return LocalWorker(workspace)

    def folder(self, path: str, guarded: bool) -> FolderFacts:
        fd = open_workspace(unspell(path))
        try:
            return FolderFacts(
                os.access(".", os.W_OK, dir_fd=fd), first_open_to_others(unspell(path)) if guarded else None
            )
        finally:
            os.close(fd)

    def inspect(self, pid: int, launcher: int, claim: Claim) -> Confinement:
        return inspect_sandbox(pid, launcher, claim, self._host)

    def view(self, device: int, owner: Peer, mount_points: list[str]) -> View:
        return View(os.dup(device), owner, mount_points, self._spool)

    def proxy(self, ports: Sequence[Port], hosts: Sequence[str], note: Note) -> "ProxyThread":
        return ProxyThread(ports, hosts, note)


class ProxyThread:
    """A run's proxy, with an event loop of its own."""

    def __init__(self, ports: Sequence[Port], hosts: Sequence[str], note: Note) -> None:
        from isolation.proxy import Proxy  # Loads h11, which a run without network never needs.

        self._proxy, self._note = Proxy(Destinations(hosts), self._note_in_thread), note
        self._listeners = [(socket.socket(fileno=os.dup(port.listener)), port.forward_to) for port in ports]
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=trio.run, args=(self._serve,), name="proxy", daemon=True)
        self._thread.start()

    async def _note_in_thread(self, host: str, port: int, address: str, refusal: str) -> None:
        if not await trio.to_thread.run_sync(self._note, host, port, address, refusal, limiter=self._one_at_a_time):
            # What cannot be recorded is not connected.
            raise trio.BrokenResourceError

    async def _serve(self) -> None:
        self._one_at_a_time = trio.CapacityLimiter(1)
        async with trio.open_nursery() as nursery:
            for listening, port in self._listeners:
                nursery.start_soon(self._proxy.serve, listening, port)
            await trio.lowlevel.wait_readable(self._stopped)
            nursery.cancel_scope.cancel()

    def stop(self) -> None:
        os.close(self._stop)
        self._thread.join()
        os.close(self._stopped)
