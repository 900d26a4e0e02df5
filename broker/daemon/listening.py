"""Accepting connections, and ending them without losing what they have sent."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
import trio

from broker.daemon.allowance import Allowance, Allowances
from broker.daemon.connection import Connection
from broker.keeper.counters import Counters

_GRACE_SECONDS = 10
_ACCEPTS_PER_TURN = 64

log = structlog.get_logger()


class Listener:
    """`maker` is the user who made the socket, and can still make it block. One that is `borrowed` is systemd's."""

    def __init__(
        self,
        sock: socket.socket,
        serve: Callable[[Connection], Awaitable[None]],
        allowances: Allowances,
        counters: Counters,
        *,
        maker: Allowance | None = None,
        borrowed: bool = False,
    ) -> None:
        sock.setblocking(False)
        self._socket, self._serve = sock, serve
        self._allowances, self._counters = allowances, counters
        self._maker, self._borrowed = maker, borrowed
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
                        if not await self._accept_waiting(nursery):
                            await trio.sleep(0.1)
                # Those who wait at systemd's socket get the next broker.
                while not self._borrowed and await self._accept_waiting(nursery):
                    pass
                for connection in self.connections:
                    connection.stop_receiving()
                nursery.cancel_scope.deadline = trio.current_time() + _GRACE_SECONDS
        finally:
            if self._maker:
                await self._maker.close(self._socket.close)
            self._socket.close()
            self._finished.set()

    async def finish(self) -> None:
        """Returns once every request that was sent has been dealt with."""
        self._accepting.cancel()
        with suppress(OSError):
            if not self._borrowed:
                self._socket.shutdown(socket.SHUT_RD)
        await self._finished.wait()

    def _accept(self) -> socket.socket | None:
        try:
            return self._socket.accept()[0]
        except BlockingIOError:
            return None
        except OSError as error:
            if not self._accepting.cancel_called:
                log.warning("accept_failed", error=error.strerror)
            return None

    async def _accept_waiting(self, nursery: trio.Nursery) -> int:
        for accepted in range(_ACCEPTS_PER_TURN):
            maker = self._maker
            sock = await maker.in_thread(self._accept) if maker and maker.is_foreign else self._accept()
            if sock is None:
                return accepted
            connection = Connection(sock, self._allowances)
            self.connections.add(connection)
            nursery.start_soon(self._attend, connection)
        return _ACCEPTS_PER_TURN

    async def _attend(self, connection: Connection) -> None:
        outcome = "refused"
        try:
            if connection.allowance.admit(connection):
                outcome = "served"
                with connection.scope:
                    await self._serve(connection)
        except Exception:
            log.exception("session_failed", pid=connection.peer.pid)
        finally:
            self._counters.add("connections", "evicted" if connection.scope.cancel_called else outcome)
            self.connections.remove(connection)
            await connection.aclose()
            self.last_used = trio.current_time()
