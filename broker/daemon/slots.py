"""Permits to hold much memory. Waiting processes take turns, however many connections each has."""

from collections import deque

import trio

SLOTS = 12


class Slots:
    def __init__(self) -> None:
        self._free = SLOTS
        self._queues: dict[int, deque[trio.Event]] = {}
        self.waiting = 0

    async def acquire(self, pid: int) -> None:
        if self._free:
            self._free -= 1
            return
        granted = trio.Event()
        self._queues.setdefault(pid, deque()).append(granted)
        self.waiting += 1
        try:
            await granted.wait()
        except trio.Cancelled:
            if granted.is_set():
                self.release()
            else:
                self._queues[pid].remove(granted)
                if not self._queues[pid]:
                    del self._queues[pid]
            raise
        finally:
            self.waiting -= 1

    def release(self) -> None:
        if not self._queues:
            self._free += 1
            return
        queue = self._queues.pop(pid := next(iter(self._queues)))
        queue.popleft().set()
        if queue:
            self._queues[pid] = queue
