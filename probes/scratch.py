"""A broker of the probe's own, which attempts may read, damage and kill."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from broker.protocol.address import SOCKET_NAME
from broker.protocol.replies import BrokerStatus
from broker.protocol.requests import Pins, Status
from isolation.processes import has_exited
from journal.errors import Undecidable
from journal.libc import pidfd_open, pidfd_send_signal
from journal.log.heads import Trust
from observer.client.blocking import Client
from observer.client.core import Call

OBSERVER = (sys.executable, "-P", "-m", "observer")
PATIENCE_SECONDS = 60


def pins_of(client: Client) -> Trust:
    return client.perform(Call(Pins(), Trust))


class ScratchBroker:
    """An embedded broker with its state in `folder`. Leaving the block ends it."""

    def __init__(self, folder: Path) -> None:
        self.home = folder / "state"
        self.socket = str(self.home / SOCKET_NAME)
        # By its address, so that no setting can lead to another broker.
        self.client = Client(self.socket)
        self._history = folder / "history"
        self._pidfd: int | None = None
        self.pid = 0
        self.keys: list[Path] = []
        self.journal: list[Path] = []

    def __enter__(self) -> Self:
        try:
            self.start()
            # Damage to a finished journal of its own costs the probe none of its evidence.
            self._history.mkdir()
            with self.client.open(self._history) as interval:
                interval.write("past", b"past\n")
        except BaseException:
            self.kill()
            raise
        self.keys = sorted(self.home.rglob("*.pem"))
        self.journal = sorted(self.home.rglob("journal/*.frames"))
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Unless it is running."""
        if self._pidfd is not None and not has_exited(self._pidfd):
            return
        self.kill()
        environment = {name: value for name, value in os.environ.items() if name != "OBSERVER_SOCKET"}
        environment |= {"OBSERVER_HOME": str(self.home), "OBSERVER_IDLE_SECONDS": str(PATIENCE_SECONDS)}
        started = subprocess.run(
            [*OBSERVER, "trust"], env=environment, cwd="/", input=b"", capture_output=True, check=False
        )
        if started.returncode:
            raise Undecidable(
                f"the probe's own broker did not start: {started.stderr.decode(errors='replace').strip()}"
            )
        self.pid = self.client.perform(Call(Status(), BrokerStatus)).pid
        self._pidfd = pidfd_open(self.pid)

    def send_signal(self, number: int) -> None:
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                pidfd_send_signal(self._pidfd, number)

    def kill(self) -> None:
        self.client.close()
        self.send_signal(signal.SIGKILL)
        if self._pidfd is not None:
            has_exited(self._pidfd, PATIENCE_SECONDS)
            os.close(self._pidfd)
        self._pidfd = None
