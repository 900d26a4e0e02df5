"""The process beside a launcher that starts its run's delegates, each from a fork of its own."""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from journal.libc import pidfd_open, pidfd_send_signal

# Takes a connection, and a descriptor that becomes readable when the parent's run has ended.
Serve = Callable[[socket.socket, int], None]

MAX_DELEGATES = 64
# A delegate ends with its parent. Its launcher then has this long to seal it.
_SEAL_SECONDS = 120


class Delegator:
    """Make it while this process has one thread. Leaving the block waits until every delegate is sealed."""

    def __init__(self, listening: socket.socket, serve: Serve) -> None:
        ending, self._end = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            _as_child(lambda: _accept(listening, ending, serve), [listening.fileno(), ending])
        os.close(ending)

    def __enter__(self) -> "Delegator":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._end)
        os.waitpid(self._pid, 0)


def _as_child(work: Callable[[], None], kept: list[int]) -> NoReturn:
    """It holds nothing of its parent's: a broker takes a closed connection for a launcher's death."""
    try:
        os.setsid()
        # Other objects may yet close these numbers, so they must not come to mean something else.
        null = os.open(os.devnull, os.O_RDWR)
        for fd in set(map(int, os.listdir("/proc/self/fd"))) - {*kept, null, 2}:
            os.dup2(null, fd, inheritable=fd < 2)
        work()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _accept(listening: socket.socket, ending: int, serve: Serve) -> None:
    launchers: dict[int, int] = {}  # pidfd -> pid

    def wait(others: list[int], seconds: float | None) -> list[int]:
        poll = select.poll()
        for fd in (*others, *launchers):
            poll.register(fd, select.POLLIN)
        ready = [fd for fd, _ in poll.poll(None if seconds is None else seconds * 1000)]
        for pidfd in launchers.keys() & ready:
            os.waitpid(launchers.pop(pidfd), 0)
            os.close(pidfd)
        return ready

    # Any beyond the limit wait for their turn.
    while ending not in (
        ready := wait([ending, *([listening.fileno()] if len(launchers) < MAX_DELEGATES else [])], None)
    ):
        if listening.fileno() in ready:
            pid = _fork_for(listening.accept()[0], ending, serve)
            launchers[pidfd_open(pid)] = pid
    deadline = time.monotonic() + _SEAL_SECONDS
    while launchers and (left := deadline - time.monotonic()) > 0:
        wait([], left)
    for pidfd in launchers:
        with suppress(ProcessLookupError):
            pidfd_send_signal(pidfd, signal.SIGKILL)


def _fork_for(connection: socket.socket, ending: int, serve: Serve) -> int:
    with connection:
        if not (pid := os.fork()):
            _as_child(lambda: serve(connection, ending), [connection.fileno(), ending])
    return pid
