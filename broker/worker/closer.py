"""Closing the last descriptor of a removed file frees its blocks, which takes longer than all else about a removal."""

import os
import threading
import time
from queue import SimpleQueue

from journal.libc import close_range

# Waking a thread for each descriptor would cost more than it saves.
_GATHER_SECONDS = 0.01
_MAX_WAITING = 512
_STOP = -1


class Closer:
    """Closes descriptors on another core."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[int] = SimpleQueue()
        threading.Thread(target=self._run, name="closer", daemon=True).start()

    def close_later(self, fd: int) -> None:
        if self._waiting.qsize() < _MAX_WAITING:
            self._waiting.put(fd)
        else:
            os.close(fd)

    def stop(self) -> None:
        self._waiting.put(_STOP)

    def _run(self) -> None:
        batch: set[int] = set()
        while _STOP not in batch:
            batch = {self._waiting.get()}
            time.sleep(_GATHER_SECONDS)
            batch.update(self._waiting.get() for _ in range(self._waiting.qsize()))
            _close_all(batch - {_STOP})


def _close_all(descriptors: set[int]) -> None:
    """One call for each run of neighbours, since each return must wait for the interpreter's lock."""
    firsts = sorted(fd for fd in descriptors if fd - 1 not in descriptors)
    lasts = sorted(fd for fd in descriptors if fd + 1 not in descriptors)
    for first, last in zip(firsts, lasts, strict=True):
        close_range(first, last)
