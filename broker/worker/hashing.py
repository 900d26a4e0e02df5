"""Hashing large files on other cores, while the scan goes on with the small ones."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore

from broker.protocol.replies import Progress
from broker.worker.folders import hash_file
from journal.entries import Entry

# For a smaller one, handing it over costs as much as hashing it.
LARGE_BYTES = 48 << 10
_THREADS, _MAX_OPEN = 2, 256

Taker = Callable[[Future[Entry]], None]


class Hashing:
    """When the block ends, each outcome is handed to its taker."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._pool = ThreadPoolExecutor(_THREADS, "hashing")
        self._room = Semaphore(_MAX_OPEN)
        self._started: list[tuple[Future[Entry], Taker]] = []

    def __enter__(self) -> "Hashing":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        started, self._started = self._started, []
        for future, take in started:
            take(future)

    def start(self, fd: int, status: os.stat_result, take: Taker) -> bool:
        """It closes `fd`. False if too many are waiting."""
        if not self._room.acquire(blocking=False):
            os.close(fd)
            return False
        self._started.append((self._pool.submit(self._hash, fd, status), take))
        return True

    def _hash(self, fd: int, status: os.stat_result) -> Entry:
        try:
            return hash_file(fd, status)
        finally:
            os.close(fd)
            self._room.release()
            self._progress.files += 1
            self._progress.bytes += status.st_size
