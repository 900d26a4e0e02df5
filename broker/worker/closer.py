"""Closing the last descriptor of a removed file frees its blocks, which takes longer than all else about a removal."""

import os
import threading
from queue import SimpleQueue

_BATCH = 64


class Closer:
    """Closes descriptors on another core."""

    def __init__(self) -> None:
        self._waiting: list[int] = []
        self._batches: SimpleQueue[list[int]] = SimpleQueue()
        self._room = threading.Semaphore(8)
        threading.Thread(target=self._run, name="closer", daemon=True).start()

    def close_later(self, fd: int) -> None:
        self._waiting.append(fd)
        if len(self._waiting) >= _BATCH:
            self.hand_over()

    def hand_over(self) -> None:
        if self._waiting:
            self._room.acquire()
            self._batches.put(self._waiting)
            self._waiting = []

    def stop(self) -> None:
        self.hand_over()
        self._batches.put([])

    def _run(self) -> None:
        while batch := sorted(self._batches.get()):
            # One call for each run of neighbours, since each return must wait for the interpreter's lock.
            start = batch[0]
            for fd, following in zip(batch, [*batch[1:], -1], strict=True):
                if following != fd + 1:
                    os.closerange(start, fd + 1)
                    start = following
            self._room.release()
