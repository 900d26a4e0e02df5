"""One line on a terminal that says what a slow command is doing. It rewrites itself, and leaves nothing behind."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

_QUIET_SECONDS, _TICK_SECONDS = 1.0, 0.25


class Line:
    def __init__(self) -> None:
        self._is_shown = False

    def show(self, text: str) -> None:
        """An empty text removes it. A job in the background leaves the terminal alone."""
        with suppress(OSError):
            if (text or self._is_shown) and not _is_in_background():
                # A line that wraps could not be rewritten.
                width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
                print(f"\r{(text and f'observer: {text}')[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
                self._is_shown = bool(text)


def _is_in_background() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    except OSError:
        return False


class Working:
    """A block that shows what it is `doing` once it has taken a second, until it ends or anything is printed."""

    _current: "Working | None" = None

    def __init__(self, doing: str, total_bytes: int = 0, *, shown: bool = True) -> None:
        self._doing, self._total, self._bytes, self._is_wanted = doing, total_bytes, 0, shown

    def __enter__(self) -> "Working":
        Working.end()
        if self._is_wanted and sys.stderr.isatty():
            import threading

            self._ended, self._thread = threading.Event(), threading.Thread(target=self._tick, daemon=True)
            self._thread.start()
            Working._current = self
        return self

    def __exit__(self, *_: object) -> None:
        Working.end()

    @staticmethod
    def end() -> None:
        if current := Working._current:
            Working._current = None
            current._ended.set()
            current._thread.join()

    def _tick(self) -> None:
        line, start, pause = Line(), time.monotonic(), _QUIET_SECONDS
        while not self._ended.wait(pause):
            amount = f"{self._bytes >> 20:,} MiB, " if self._bytes >> 20 else ""
            if self._total:
                amount = f"{min(100 * self._bytes // self._total, 99)}%, "
            line.show(f"{self._doing}: {amount}{time.monotonic() - start:.0f} s")
            pause = _TICK_SECONDS
        line.show("")

    def reading(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for line in lines:
            self._bytes += len(line)
            yield line

    def writing(self, write: Callable[[bytes], object]) -> Callable[[bytes], object]:
        def counted(data: bytes) -> object:
            self._bytes += len(data)
            return write(data)

        return counted
