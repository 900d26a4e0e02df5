"""Receiving bytes, and the descriptors that come along."""

import socket
from collections.abc import Sequence

# The most that one message can carry. With less room, the kernel would close the rest itself, in this thread.
_ROOM = socket.CMSG_LEN(253 * 4)
_RIGHTS = (socket.SOL_SOCKET, socket.SCM_RIGHTS)


def receive(sock: socket.socket, size: int) -> tuple[bytes, Sequence[int], int]:
    """As `socket.recv_fds`, which imports a module on every call."""
    data, extras, flags, _ = sock.recvmsg(size, _ROOM)
    if not extras:
        return data, (), flags
    return data, [fd for *kind, raw in extras if tuple(kind) == _RIGHTS for fd in memoryview(raw).cast("i")], flags
