"""What the kernel says of a process."""

import select
import struct
from collections.abc import Iterator

# The kernel's `struct ucred`: pid, uid, gid.
CREDENTIALS = struct.Struct("iII")
# The most that one message on a socket can carry.
DESCRIPTORS_PER_MESSAGE = 253


def read_fields(path: str) -> dict[str, str]:
    """A `/proc` file of `name: value` lines."""
    with open(path, "rb") as file:
        # The kernel escapes a newline in a process's name, and nothing else.
        lines = (line.decode(errors="replace").partition(":") for line in file)
        return {name: value.strip() for name, _, value in lines}


def status_of(pid: int) -> dict[str, str]:
    return read_fields(f"/proc/{pid}/status")


def pid_of(pidfd: int) -> int | None:
    """None for a process that is gone, lies outside our pid namespace, or a descriptor that is no pidfd."""
    pid = int(read_fields(f"/proc/self/fdinfo/{pidfd}").get("Pid", 0))
    return pid if pid > 0 else None


def has_exited(pidfd: int, wait_seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(wait_seconds * 1000))


def lineage(pid: int) -> Iterator[tuple[int, dict[str, str]]]:
    """The process and its ancestors with their status, as far as they still exist."""
    while pid > 0:
        try:
            status = status_of(pid)
        except (FileNotFoundError, ProcessLookupError):
            return
        yield pid, status
        pid = int(status["PPid"])
