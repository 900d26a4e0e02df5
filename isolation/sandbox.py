"""A sandbox's process: started, held at its gate, released and waited for."""

import fcntl
import os
import shutil
import signal
import socket
import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from isolation.arguments import GATE_FD, Layout, bubblewrap_arguments
from isolation.processes import has_exited, lineage
from isolation.streams import Streams
from journal.errors import Refused

_CREDENTIALS = struct.Struct("iII")
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH)


class Sandbox:
    """Leaving the block ends all that runs in it. `pidfd` names the process that will become the agent."""

    def __init__(
        self, layout: Layout, command: Sequence[str], environment: Mapping[str, str], streams: Streams
    ) -> None:
        bubblewrap = shutil.which("bwrap")
        if bubblewrap is None:
            raise Refused("bubblewrap is not installed: install your system's package `bubblewrap`")
        self._gate, inner = socket.socketpair()
        self._gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with ExitStack() as opened:
            passed = streams.replaced | {GATE_FD: opened.enter_context(inner).fileno()}
            for number, text in enumerate(layout.scripts.values(), GATE_FD + 1):
                opened.callback(os.close, script := os.memfd_create("script"))
                os.pwrite(script, os.fsencode(text), 0)
                passed[number] = script
            actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_CLOSE, fd) for fd in _inheritable() if fd >= GATE_FD]
            for number, fd in passed.items():
                # From a copy above them all, so that none overwrites one that is still needed.
                opened.callback(os.close, copy := fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(passed) + 1))
                actions.append((os.POSIX_SPAWN_DUP2, copy, number))
            # Bubblewrap gets the agent's environment too: inside, its own can be read from /proc/1.
            self._pid = os.posix_spawn(
                bubblewrap,
                ["bwrap", *bubblewrap_arguments(layout, command)],
                environment,
                file_actions=actions,
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        self._status: int | None = None
        self.pidfd = self._init = -1

    def __enter__(self) -> "Sandbox":
        try:
            self._reach_gate()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _reach_gate(self) -> None:
        word, credentials, _, _ = self._gate.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
        if not word:
            raise Refused(f"bubblewrap could not set up the sandbox{_likely_cause()}")
        self._agent = _CREDENTIALS.unpack(credentials[0][2])[0]
        self.pidfd = os.pidfd_open(self._agent)
        self._init = os.pidfd_open(
            next(pid for pid, status in lineage(self._agent) if int(status["PPid"]) == self._pid)
        )

    def run(self) -> int:
        """Release the agent and pass signals on to it. Returns its exit status as a shell would give it."""
        handlers = {number: signal.signal(number, self._forward) for number in _FORWARDED}
        try:
            self._gate.sendall(b"\n")
            return self._wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _forward(self, number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            if not has_exited(self.pidfd):
                os.killpg(os.getpgid(self._agent), number)

    def _wait(self) -> int:
        if self._status is None:
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self._status = code if code >= 0 else 128 - code
        return self._status

    def __exit__(self, *_: object) -> None:
        self._gate.close()
        if self._init >= 0:
            # A pid namespace's first process ends only after all the others in it.
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._init, signal.SIGKILL)
            has_exited(self._init, wait_seconds=30)
        elif self._status is None:
            os.kill(self._pid, signal.SIGKILL)
        self._wait()
        for fd in (self.pidfd, self._init):
            if fd >= 0:
                os.close(fd)


def _inheritable() -> list[int]:
    found = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(fd):
                found.append(fd)
    return found


def _likely_cause() -> str:
    for setting, blocking, fix in (
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "give bwrap an AppArmor profile that allows `userns`"),
        ("kernel.unprivileged_userns_clone", "0", "set it to 1"),
        ("user.max_user_namespaces", "0", "raise it"),
    ):
        with suppress(OSError), open("/proc/sys/" + setting.replace(".", "/")) as file:
            if file.read().strip() == blocking:
                return f". The sysctl {setting} is {blocking}: {fix}"
    return ": its message is above. In a container, user namespaces and an unmasked /proc are needed"
