"""Replaced files that somebody still has open for writing. What they write next would else be lost unseen."""

import fcntl
import os
import signal

from broker.worker.cache import Stamp, stamp_of

_MAX_HELD = 256


def _has_writer(fd: int) -> bool:
    """The kernel grants a read lease only on a file that nobody has open for writing."""
    try:
        # Should somebody break the lease before it is closed, the signal is one that does nothing.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Orphans:
    def __init__(self) -> None:
        self._held: dict[int, tuple[str, Stamp]] = {}

    def consider(self, path: str, fd: int) -> None:
        """`fd` stays the caller's. Its file has just lost its last name."""
        if len(self._held) < _MAX_HELD and _has_writer(fd):
            self._held[os.dup(fd)] = path, stamp_of(os.fstat(fd))

    def changed(self) -> list[tuple[str, int]]:
        """Those that were written to since the last call, each with a descriptor for the caller to close."""
        found = []
        for fd, (path, stamp) in list(self._held.items()):
            is_over = not _has_writer(fd)
            self._held[fd] = path, stamp_of(os.fstat(fd))
            if self._held[fd][1] != stamp:
                found.append((path, os.dup(fd)))
            if is_over:
                del self._held[fd]
                os.close(fd)
        return found

    def clear(self) -> None:
        while self._held:
            os.close(self._held.popitem()[0])
