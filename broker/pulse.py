"""Noticing afterwards that this process stood still: stopped, frozen or starved."""

import threading
import time

from broker.seam import Blindness
from journal import clock

STALL_SECONDS = 10.0
_BEATS_PER_STALL = 10


class Pulse:
    """It beats only between `start` and `stop`, so an idle broker never wakes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopped: threading.Event | None = None
        self._last = 0.0
        self._stalls: list[Blindness] = []

    def start(self) -> None:
        if not self._stopped:
            self._last, self._stalls, self._stopped = time.monotonic(), [], threading.Event()
            threading.Thread(target=self._run, args=(self._stopped,), name="pulse", daemon=True).start()

    def stop(self) -> None:
        if self._stopped:
            self._stopped.set()
        self._stopped, self._stalls = None, []

    def _run(self, stopped: threading.Event) -> None:
        while not stopped.wait(STALL_SECONDS / _BEATS_PER_STALL):
            self._beat()

    def _beat(self) -> None:
        with self._lock:
            silence = time.monotonic() - self._last
            self._last += silence
            if silence > STALL_SECONDS:
                since = clock.at(time.time_ns() - int(silence * 1e9))
                self._stalls.append(Blindness("stalled", f"the broker stood still for {silence:.0f} s", since=since))

    def take_stalls(self) -> list[Blindness]:
        # The caller may have woken before the thread has.
        if self._stopped and time.monotonic() - self._last > STALL_SECONDS:
            self._beat()
        if not self._stalls:
            return []
        with self._lock:
            stalls, self._stalls = self._stalls, []
        return stalls
