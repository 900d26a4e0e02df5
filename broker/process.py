"""How each of the broker's processes sets itself up."""

import fcntl
import gc
import os
import resource
import sys
from contextlib import suppress

import structlog

from journal.libc import libc

_EXPECTED_DESCRIPTORS = 4096
_PR_SET_DUMPABLE = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: _Stderr(),
    )
    os.umask(0o077)
    # Keeps the key and users' bytes out of core dumps, and from debuggers of the same user.
    libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    if hasattr(libc, "mallopt"):
        # Else the memory for each commit's contents goes back to the kernel, and is faulted in again for the next.
        libc.mallopt(_M_TRIM_THRESHOLD, 8 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Once there are threads, each doubling of the descriptor table stalls for the kernel's RCU grace period.
    os.close(fcntl.fcntl(sys.stderr, fcntl.F_DUPFD, min(most_files, _EXPECTED_DESCRIPTORS) - 1))


def settle() -> None:
    """What is loaded by now stays, and little of what follows forms cycles."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def give_back_memory() -> None:
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


class _Stderr:
    """A log on a full disk must not fail the work that it tells of."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, line.encode() + b"\n")

    info = warning = error = exception = msg
