"""One accepted connection: who is at its other end, and its frames."""

import errno
import os
import select
import socket
import struct
import time
from contextlib import suppress

import msgspec
import trio

from broker.awake import stay_awake_for
from broker.protocol.framing import FrameBuffer, frame
from broker.protocol.replies import Progress, Reply
from broker.protocol.requests import MAX_FORWARDED
from isolation.processes import has_exited
from journal.paths import spell
from journal.records import Peer

_SO_PEERPIDFD = 77
_CREDENTIALS = struct.Struct("iII")
_RECEIVE_BYTES = 1 << 17
_TURN_SECONDS = 0.005
_MAX_DESCRIPTORS = 3 + MAX_FORWARDED


class Disconnected(Exception):
    pass


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._frames = FrameBuffer()
        self._descriptors: list[int] = []
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._turn_ends = 0.0
        # Set while this is the only writer, and one request follows another.
        self.expects_more = False
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, gid = _CREDENTIALS.unpack(credentials)
        self._pidfd = _pin(sock, pid)
        executable = None
        with suppress(OSError):
            executable = spell(os.readlink(b"/proc/%d/exe" % pid))
        self.peer = Peer(uid, gid, pid, executable if self.peer_is_alive() else None)

    def peer_is_alive(self) -> bool:
        """If so, all that was read under its pid before now was about this very process."""
        return self._pidfd is not None and not has_exited(self._pidfd)

    def close(self) -> None:
        self._socket.close()
        for fd in (*self.take_descriptors(), self._pidfd):
            if fd is not None:
                os.close(fd)

    def stop_receiving(self) -> None:
        """What has arrived can still be read."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def take_descriptors(self) -> list[int]:
        descriptors, self._descriptors = self._descriptors, []
        return descriptors

    @property
    def is_mid_frame(self) -> bool:
        return bool(self._frames)

    def _arrives_at_once(self) -> bool:
        """Other tasks get their turn in between, however busy this connection is."""
        if not self.expects_more or time.monotonic() > self._turn_ends:
            return False
        return bool(stay_awake_for(lambda: self._poll.poll(0)))

    async def receive(self) -> bytes:
        while (payload := self._frames.pop()) is None:
            if not self._arrives_at_once():
                await trio.lowlevel.wait_readable(self._socket)
                self._turn_ends = time.monotonic() + _TURN_SECONDS
            try:
                room = _MAX_DESCRIPTORS - len(self._descriptors)
                data, descriptors, _, _ = socket.recv_fds(self._socket, _RECEIVE_BYTES, max(0, room))
            except BlockingIOError:
                continue
            except OSError:
                raise Disconnected from None
            self._descriptors += descriptors
            if not data:
                raise Disconnected
            self._frames.feed(data)
        return payload

    async def report_progress(self, progress: Progress) -> None:
        with trio.CancelScope(shield=True):
            await self.send(frame(msgspec.json.encode(Reply(progress=progress))))

    async def send(self, data: bytes) -> bool:
        """False if the peer has left. What it sent before that is still read and recorded."""
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)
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
                return os.pidfd_open(pid)
    return None
