"""One accepted connection: who is at its other end, its frames, and the memory that it may hold."""

import errno
import os
import select
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio

from broker.awake import stay_awake_for
from broker.daemon.allowance import SMALL_BYTES, Allowances
from broker.daemon.slots import SLOTS
from broker.protocol.framing import FrameBuffer, ProtocolError, frame
from broker.protocol.replies import Progress, Reply
from broker.protocol.requests import MAX_FORWARDED
from isolation.processes import CREDENTIALS, DESCRIPTORS_PER_MESSAGE, has_exited
from journal.libc import pidfd_open
from journal.paths import spell
from journal.records import Peer

_SO_PEERPIDFD = 77
_RECEIVE_BYTES = 1 << 17
_TURN_SECONDS = 0.005
_MAX_DESCRIPTORS = 3 + MAX_FORWARDED
# While others wait for its slot, a peer may be silent for this long, and for less the more they are.
_SILENT_SECONDS, _CHECK_SECONDS, _SLOW_SECONDS = 3, 0.05, 10


class Disconnected(Exception):
    pass


class Connection:
    def __init__(self, sock: socket.socket, allowances: Allowances) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._frames = FrameBuffer()
        self._descriptors: list[int] = []
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._turn_ends = time.monotonic()
        # Set while this is the only writer, and one request follows another.
        self.expects_more = False
        # What the request under way holds in memory.
        self.held_bytes = 0
        self.has_asked = self.holds_a_run = self._is_receiving = self._has_slot = False
        self._kept_waiting = 0.0
        self.scope = trio.CancelScope()
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        pid, uid, gid = CREDENTIALS.unpack(credentials)
        self.allowance = allowances[uid]
        self._pidfd = _pin(sock, pid)
        executable = None
        with suppress(OSError):
            executable = spell(os.readlink(b"/proc/%d/exe" % pid))
        self.peer = Peer(uid, gid, pid, executable if self.peer_is_alive() else None)

    def peer_is_alive(self) -> bool:
        """If so, all that was read under its pid before now was about this very process."""
        return self._pidfd is not None and not has_exited(self._pidfd)

    @property
    def worth(self) -> tuple[bool, float] | None:
        return (self.has_asked, self._turn_ends) if self._is_receiving and not self.holds_a_run else None

    def evict(self) -> None:
        self.scope.cancel()

    async def aclose(self) -> None:
        # Its session may linger until cycles are collected.
        self._frames = FrameBuffer()
        self._give_up_slot()
        await self.drop_descriptors()
        await self.allowance.close(self._socket.close)
        self.allowance.connections.discard(self)
        if self._pidfd is not None:
            os.close(self._pidfd)

    def stop_receiving(self) -> None:
        """What has arrived can still be read."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    @property
    def descriptors(self) -> list[int]:
        """Those that have come along since they were last dropped."""
        return list(self._descriptors)

    async def drop_descriptors(self) -> None:
        descriptors, self._descriptors = self._descriptors, []

        def close() -> None:
            for fd in descriptors:
                with suppress(OSError):
                    os.close(fd)

        if descriptors:
            await self.allowance.close(close)

    @property
    def is_mid_frame(self) -> bool:
        return bool(self._frames)

    async def take_slot(self) -> None:
        """It lasts until the next frame that needs none."""
        if not self._has_slot:
            await self.allowance.slots.acquire(self.peer.pid)
            self._has_slot, self._kept_waiting = True, 0

    def _give_up_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self.allowance.slots.release()

    async def _wait(self, until: Callable[[socket.socket], Awaitable[None]]) -> None:
        if not self._has_slot:
            await until(self._socket)
            return
        silent = 0.0
        while True:
            began = time.monotonic()
            with trio.move_on_after(_CHECK_SECONDS) as check:
                await until(self._socket)
            if others := self.allowance.slots.waiting:
                self._kept_waiting += time.monotonic() - began
                silent += _CHECK_SECONDS
            if not check.cancelled_caught and self._kept_waiting < _SLOW_SECONDS:
                return
            if others and (self._kept_waiting >= _SLOW_SECONDS or silent > _SILENT_SECONDS * min(1, SLOTS / others)):
                self.evict()
                await trio.lowlevel.checkpoint()
            if not check.cancelled_caught:
                return

    def _arrives_at_once(self) -> bool:
        """Other tasks get their turn in between, however busy this connection is."""
        if not self.expects_more or time.monotonic() > self._turn_ends:
            return False
        return bool(stay_awake_for(lambda: self._poll.poll(0)))

    async def receive(self) -> bytes:
        if self.held_bytes <= SMALL_BYTES and self._has_slot and len(self._frames) <= SMALL_BYTES:
            self._give_up_slot()
        if self._frames and time.monotonic() > self._turn_ends:
            # What has arrived needs no waiting, so nothing else would let the others in.
            await trio.lowlevel.cancel_shielded_checkpoint()
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        self._is_receiving = True
        try:
            while (payload := self._frames.pop()) is None:
                if self.held_bytes + self._frames.announced > SMALL_BYTES:
                    await self.take_slot()
                if not self._arrives_at_once():
                    await self._wait(trio.lowlevel.wait_readable)
                    self._turn_ends = time.monotonic() + _TURN_SECONDS
                self._read()
        finally:
            self._is_receiving = False
        return payload

    def _read(self) -> None:
        # Reading past a large frame's end would keep the slot for the frames after it.
        wanted = max(SMALL_BYTES, min(_RECEIVE_BYTES, self._frames.announced - len(self._frames)))
        try:
            # With less room, the kernel would close the other descriptors itself, in this thread.
            data, descriptors, _, _ = socket.recv_fds(self._socket, wanted, DESCRIPTORS_PER_MESSAGE)
        except BlockingIOError:
            return
        except OSError:
            raise Disconnected from None
        self._descriptors += descriptors
        if len(self._descriptors) > _MAX_DESCRIPTORS:
            raise ProtocolError(f"more than {_MAX_DESCRIPTORS} descriptors came along")
        if not data:
            raise Disconnected
        self._frames.feed(data)

    async def report_progress(self, progress: Progress) -> None:
        with trio.CancelScope(shield=True), trio.move_on_after(_SLOW_SECONDS) as stuck:
            await self.send(frame(msgspec.json.encode(Reply(progress=progress))))
        if stuck.cancelled_caught:
            self.evict()

    async def send(self, data: bytes) -> bool:
        """False if the peer has left. What it sent before that is still read and recorded."""
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await self._wait(trio.lowlevel.wait_writable)
            except OSError:
                return False
        return True


def _pin(sock: socket.socket, pid: int) -> int | None:
    """A pidfd of the peer. Before Linux 6.5 the socket cannot give one, and it is opened by number."""
    try:
        return sock.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        if error.errno == errno.ENOPROTOOPT:
            with suppress(OSError):
                return pidfd_open(pid)
    return None
