"""The workload's process: started by `observer run` or as it is, and given one order at a time."""

import json
import os
import select
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import msgspec

from isolation.processes import CREDENTIALS
from journal.errors import Undecidable
from journal.libc import pidfd_open
from probes.boundary.observations import Trace
from probes.boundary.pin import WORKLOAD_NAME
from probes.boundary.stage import DENIED, PYTHON, Stage
from probes.boundary.workload import LOOKED, PACKET_BYTES, READY
from probes.scratch import OBSERVER, PATIENCE_SECONDS


class Agent:
    """Its output goes to the stage's terminal. Leaving the block lets it end, or ends it."""

    def __init__(self, source: str, stage: Stage, *, confined: bool) -> None:
        self._screen = stage.screen
        self._printed = b""
        # As the host numbers it.
        self.pid = 0
        launcher = [*OBSERVER, "run", "--name", WORKLOAD_NAME, "--deny", DENIED, "--"] if confined else []
        # The user's settings could hand the workload real folders and hosts.
        environment = os.environ | {"OBSERVER_SOCKET": stage.address, "XDG_CONFIG_HOME": str(stage.folder)}
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with theirs:
            self._process = subprocess.Popen(
                [*launcher, *PYTHON, source],
                cwd=stage.workspace,
                env=environment,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=stage.terminal,
                pass_fds=[stage.inherited],
                start_new_session=True,
            )
        self._pidfd = pidfd_open(self._process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._channel.close()
        try:
            if error is None:
                with suppress(Undecidable):
                    self._wait_for(self._pidfd)
        finally:
            self._process.kill()
            self._process.wait()
            os.close(self._pidfd)

    @property
    def printed(self) -> str:
        while select.select([self._screen], [], [], 0)[0]:
            self._printed += os.read(self._screen, PACKET_BYTES)
        return self._printed.decode(errors="replace")

    def _wait_for(self, fd: int) -> None:
        """Meanwhile the terminal is read, so that nothing blocks on it."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while fd not in (ready := select.select([fd, self._screen], [], [], max(0, deadline - time.monotonic()))[0]):
            if not ready:
                raise Undecidable(f"the workload did not answer within {PATIENCE_SECONDS} seconds")
            self._printed += os.read(self._screen, PACKET_BYTES)

    def _receive(self) -> bytes:
        self._wait_for(self._channel.fileno())
        packet, credentials, _, _ = self._channel.recvmsg(PACKET_BYTES, socket.CMSG_SPACE(CREDENTIALS.size))
        if not packet:
            raise Undecidable("the workload ended early")
        self.pid = self.pid or CREDENTIALS.unpack(credentials[0][2])[0]
        return packet

    def await_ready(self) -> None:
        if self._receive() != READY:
            raise Undecidable("the workload spoke out of turn")

    def attempt(self, order: Mapping[str, object]) -> Trace:
        """The workload then holds on to what it got until `release`."""
        self._channel.send(json.dumps(order).encode(), socket.MSG_NOSIGNAL)
        try:
            return msgspec.json.decode(self._receive(), type=Trace)
        except msgspec.DecodeError:
            raise Undecidable("the workload gave no trace") from None

    def release(self) -> None:
        self._channel.send(LOOKED, socket.MSG_NOSIGNAL)
        self.await_ready()
