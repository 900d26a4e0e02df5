"""Where a broker's state and socket are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

SOCKET_NAME = "broker.sock"
SYSTEM_CONFIGURATION, SYSTEM_SOCKET = "/etc/observer/broker.toml", "/run/observer/broker.sock"


def state_home() -> str:
    return os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")


def default_home() -> str:
    return os.path.realpath(os.environ.get("OBSERVER_HOME") or os.path.join(state_home(), "observer"))


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """A name for the socket at `path` that fits the kernel's 108 bytes however deep its folder lies."""
    folder, name = os.path.split(os.path.abspath(path))
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{name}"
    finally:
        os.close(fd)
