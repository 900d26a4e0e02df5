"""Waiting for a file lock, which the kernel offers only without a limit or not at all."""

import fcntl
import time

_PAUSE_SECONDS = 0.02


def lock_within(fd: int, seconds: float) -> bool:
    """Whether it got the exclusive lock."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_PAUSE_SECONDS)
        else:
            return True
