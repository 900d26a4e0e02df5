"""What a service manager hands over, and wants to hear. See sd_listen_fds(3) and sd_notify(3)."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import trio

_FIRST_PASSED = 3


def activated_socket() -> socket.socket | None:
    is_ours = os.environ.get("LISTEN_PID") == str(os.getpid()) and os.environ.get("LISTEN_FDS") == "1"
    return socket.socket(fileno=_FIRST_PASSED) if is_ours else None


def credentials() -> Path | None:
    return Path(folder) if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) else None


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


async def feed_watchdog() -> None:
    """From the event loop, so that it stops when requests would no longer be read."""
    while microseconds := int(os.environ.get("WATCHDOG_USEC", "0")):
        notify("WATCHDOG=1")
        await trio.sleep(microseconds / 3e6)
