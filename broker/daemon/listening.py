"""Accepting connections, and ending them without losing what they have sent."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
import trio

from broker.daemon.connection import Connection

_GRACE_SECONDS = 10

log = structlog.get_logger()


class Listener:
    def __init__(self, sock: socket.socket, serve: Callable[[Connection], Awaitable[None]]) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._serve = serve
        self._accepting = trio.CancelScope()
        self._finished = trio.Event()
        self.connections: set[Connection] = set()
        self.last_used = trio.current_time()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                with self._accepting:
                    while True:
                        await trio.lowlevel.wait_readable(self._socket)
                        if not self._accept_waiting(nursery):
                            await trio.sleep(0.1)
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RD)
                self._accept_waiting(nursery)
                for connection in self.connections:
                    connection.stop_receiving()
                nursery.cancel_scope.deadline = trio.current_time() + _GRACE_SECONDS
        finally:
            self._socket.close()
            self._finished.set()

    async def finish(self) -> None:
        """Returns once every request that was sent has been dealt with."""
        self._accepting.cancel()
        await self._finished.wait()

    def _accept_waiting(self, nursery: trio.Nursery) -> bool:
        while True:
            try:
                accepted, _ = self._socket.accept()
            except BlockingIOError:
                return True
            except OSError as error:
                if not self._accepting.cancel_called:
                    log.warning("accept_failed", error=error.strerror)
                return False
            connection = Connection(accepted)
            self.connections.add(connection)
            nursery.start_soon(self._attend, connection)

    async def _attend(self, connection: Connection) -> None:
        try:
            await self._serve(connection)
        except Exception:
            log.exception("session_failed", pid=connection.peer.pid)
        finally:
            self.connections.remove(connection)
            connection.close()
            self.last_used = trio.current_time()
