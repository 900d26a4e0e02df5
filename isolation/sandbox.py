"""A sandbox's process: started, held at its gate and waited for."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from isolation import init, namespaces
from isolation.arguments import FILTER_FD, GATE_FD, Layout, bubblewrap_arguments
from isolation.processes import CREDENTIALS, DESCRIPTORS_PER_MESSAGE, has_exited
from isolation.programs import host_program
from isolation.seccomp import compile_filter
from journal.errors import Refused
from journal.libc import close_range, memfd_create, pidfd_open, pidfd_send_signal

_INIT_PLACE = "/run/observer/init.py"
_MOUNTED = b"M"


class SetUpFailed(Refused):
    """The kernel or bubblewrap refused a step."""


class Blueprint(NamedTuple):
    layout: Layout
    command: Sequence[str]
    cwd: str
    environment: Mapping[str, str]
    workspaces: Sequence[str]
    # Those of them that are mounted as views.
    views: Sequence[str] = ()
    own_network: bool = True
    # On the sandbox's own loopback.
    ports: Sequence[int] = ()


class Given(NamedTuple):
    """Stream number -> the descriptor that the sandbox gets in its place, and whether that is a terminal of its own."""

    replaced: dict[int, int]
    terminal: bool


class Sandbox:
    """Leaving the block ends all that runs in it.

    `devices` holds a FUSE descriptor for each view and `listeners` a socket for each port. Somebody must serve the
    views before `reach_gate` can return.
    """

    def __init__(self, blueprint: Blueprint, streams: Given) -> None:
        bubblewrap = host_program("bwrap", blueprint.workspaces)
        if bubblewrap is None:
            raise SetUpFailed("bubblewrap is not installed")
        self.gate, inner = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._status: int | None = None
        self.pidfd = -1
        self.devices: list[int] = []
        self.listeners: list[int] = []
        self._views = len(blueprint.views)
        with inner:
            self._pid = os.fork()
            if not self._pid:
                _become(bubblewrap, blueprint, streams, inner)

    def __enter__(self) -> "Sandbox":
        word, descriptors, _, _ = socket.recv_fds(self.gate, 4096, DESCRIPTORS_PER_MESSAGE)
        self.devices, self.listeners = descriptors[: self._views], descriptors[self._views :]
        if word != _MOUNTED:
            self.__exit__()
            raise SetUpFailed(word.decode(errors="replace") or "the sandbox's set-up was killed")
        return self

    def hand_over(self, descriptors: list[int]) -> None:
        """Close our copies. If the broker dies, the mounts must then fail and not hang."""
        while descriptors:
            os.close(descriptors.pop())

    def reach_gate(self) -> None:
        word, credentials, _, _ = self.gate.recvmsg(4096, socket.CMSG_SPACE(CREDENTIALS.size))
        if word != init.READY:
            raise SetUpFailed(word.decode(errors="replace") or "bubblewrap could not set up the sandbox")
        self.pidfd = pidfd_open(CREDENTIALS.unpack(credentials[0][2])[0])

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            pidfd_send_signal(self.pidfd, signal.SIGKILL)

    def wait(self) -> int:
        """The agent's exit status, as a shell would give it."""
        if self._status is None:
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self._status = code if code >= 0 else 128 - code
        return self._status

    def __exit__(self, *_: object) -> None:
        self.gate.close()
        self.hand_over(self.devices)
        self.hand_over(self.listeners)
        if self.pidfd >= 0:
            # A pid namespace's first process ends only after all the others in it.
            self.kill()
            has_exited(self.pidfd, wait_seconds=30)
            os.close(self.pidfd)
        elif self._status is None:
            os.kill(self._pid, signal.SIGKILL)
        self.wait()


def _become(bubblewrap: str, blueprint: Blueprint, streams: Given, gate: socket.socket) -> NoReturn:
    """In the forked child."""
    report = gate.fileno()
    try:
        os.setsid()
        os.chdir("/")
        layout = blueprint.layout._replace(
            files={**blueprint.layout.files, _INIT_PLACE: Path(init.__file__).read_text()}
        )
        passed = streams.replaced | {GATE_FD: report, FILTER_FD: compile_filter()}
        for number, text in enumerate(layout.files.values(), FILTER_FD + 1):
            passed[number] = memfd_create("file")
            os.pwrite(passed[number], os.fsencode(text), 0)
        # A virtual environment may lie in the workspace, which shows nothing before the gate opens.
        python = [os.path.realpath(sys.executable), "-I", "-S", _INIT_PLACE, "terminal" if streams.terminal else ""]
        arguments = ["bwrap", *bubblewrap_arguments(layout, [*python, blueprint.cwd, *blueprint.command])]

        namespaces.enter(own_network=blueprint.own_network)
        listeners = namespaces.listen(blueprint.ports)
        descriptors = [*map(namespaces.mount_view, blueprint.views), *listeners]
        socket.send_fds(gate, [_MOUNTED], descriptors)

        # By way of copies above them all, so that none overwrites one that is still needed.
        top = max(passed) + 1
        copies = {number: fcntl.fcntl(fd, fcntl.F_DUPFD, top) for number, fd in passed.items()}
        for number, copy in copies.items():
            os.dup2(copy, number)
        report = GATE_FD
        close_range(top)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        # Bubblewrap gets the agent's environment too, so that no other is left anywhere inside.
        os.execve(bubblewrap, arguments, blueprint.environment)
    except BaseException as error:
        os.write(report, str(getattr(error, "strerror", None) or error).encode(errors="replace"))
    finally:
        os._exit(1)
