"""Reaching a broker, and starting the embedded one where none is configured."""

import fcntl
import os
import socket
import sys
from contextlib import suppress

from broker.protocol.address import SOCKET_NAME, SYSTEM_CONFIGURATION, SYSTEM_SOCKET, default_home, short_address
from journal.errors import Refused, Unreachable


def configured_socket(address: str | None) -> str | None:
    """Once the system broker is installed, only `OBSERVER_HOME` asks for an embedded one."""
    if given := address or os.environ.get("OBSERVER_SOCKET"):
        return given
    return SYSTEM_SOCKET if not os.environ.get("OBSERVER_HOME") and os.path.exists(SYSTEM_CONFIGURATION) else None


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with short_address(path) as address:
            connection.connect(address)
    except BaseException:
        connection.close()
        raise
    return connection


def dial(address: str | None, *, start: bool) -> socket.socket:
    if configured := configured_socket(address):
        try:
            return _connect(configured)
        except OSError as error:
            raise Unreachable(f"no broker answers at {configured}: {error.strerror}") from None
    home = default_home()
    path = os.path.join(home, SOCKET_NAME)
    try:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return _connect(path)
        if not start:
            raise Unreachable(f"no broker is running for {home}")
        os.makedirs(home, mode=0o700, exist_ok=True)
        # Of all who find no broker, one starts it and the others wait for that.
        with open(os.path.join(home, "start.lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return _connect(path)
            _start(home)
            return _connect(path)
    except OSError as error:
        raise Unreachable(f"the broker's state folder {home} cannot be used: {error.strerror}") from None


def _start(home: str) -> None:
    import subprocess  # Most commands find the broker running.

    # -P: a folder named `broker` in the workspace must not take the place of ours.
    command = [sys.executable, "-P", "-m", "broker.embedded", home]
    started = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd="/", check=False
    )
    if started.returncode:
        raise Refused(f"the broker did not start: {started.stderr.decode(errors='replace').strip()}")
