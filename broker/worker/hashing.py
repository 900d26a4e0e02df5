"""Hashing large files on other cores, while the scan goes on with the small ones."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from broker.protocol.replies import Progress
from broker.worker.folders import hash_file
from journal.entries import Entry

# For a smaller one, handing it over costs as much as hashing it.
LARGE_BYTES = 48 << 10
_THREADS, _MAX_WAITING = 2, 256


class Hashing:
    """Each result is handed to its taker in the caller's thread, by the end of the block at the latest."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._pool = ThreadPoolExecutor(_THREADS, "hashing")
        self._waiting: deque[tuple[Future[Entry], Callable[[Entry], None]]] = deque()

    def __enter__(self) -> "Hashing":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        self._hand_back()

    def _hash_and_close(self, fd: int, status: os.stat_result) -> Entry:
        try:
            return hash_file(fd, status)
        finally:
            os.close(fd)
            self._progress.files += 1
            self._progress.bytes += status.st_size

    def _hand_back(self) -> None:
        while self._waiting and self._waiting[0][0].done():
            future, take = self._waiting.popleft()
            take(future.result())

    def has_room(self) -> bool:
        self._hand_back()
        return len(self._waiting) < _MAX_WAITING

    def start(self, fd: int, status: os.stat_result, take: Callable[[Entry], None]) -> None:
        """It closes `fd`."""
        self._waiting.append((self._pool.submit(self._hash_and_close, fd, status), take))
