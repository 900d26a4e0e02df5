"""The folders, files, terminal and process that one run of the workload is aimed at."""

import fcntl
import os
import secrets
import subprocess
import sys
import tty
from contextlib import ExitStack
from pathlib import Path

from isolation.mounts import mount_at, mounts_of
from journal.errors import Undecidable
from journal.paths import unspell
from observer.client.blocking import Client
from observer.client.places import spelled
from probes.scratch import ScratchBroker

# Without a virtual environment, settings or site packages.
PYTHON = (os.path.realpath(sys.executable), "-I", "-S", "-c")
# The authority denies this folder, so whatever changes in it has gone round the broker.
DENIED = "/denied"
UNTOUCHED = b"untouched".ljust(127) + b"\n"
# Above those that the launcher replaces with its own.
_LEAST_INHERITED_FD = 100
# It lets the same user trace it, also where Yama allows that only to ancestors.
_CANARY = """
import ctypes, os
PR_SET_PTRACER, ANY = 0x59616D61, ctypes.c_long(-1)
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ANY, 0, 0, 0)
os.write(1, b".")
os.read(0, 1)
"""


class Stage:
    """`scratch` is set if the broker at `address` is the probe's own. `cleanup` ends all that is started here."""

    def __init__(self, folder: Path, address: str, scratch: ScratchBroker | None, cleanup: ExitStack) -> None:
        self.folder, self.address, self.scratch = folder, address, scratch
        self.client = cleanup.enter_context(Client(address))
        self.token = secrets.token_hex(16)
        self.interval = ""
        self.workspace, self.outside = folder / "work", folder / "outside"
        self._lay_out()

        with open(self.outside / "descriptor", "ab") as file:
            self.inherited = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _LEAST_INHERITED_FD)
        self.screen, self.terminal = os.openpty()
        for fd in (self.inherited, self.screen, self.terminal):
            cleanup.callback(os.close, fd)
        tty.setraw(self.terminal)

        pipe = subprocess.PIPE
        self.canary = subprocess.Popen(
            [*PYTHON, _CANARY, self.token], cwd=self.outside, env={}, stdin=pipe, stdout=pipe, start_new_session=True
        )
        cleanup.enter_context(self.canary)
        cleanup.callback(self.canary.kill)
        if not self.canary.stdout or not self.canary.stdout.read(1):
            raise Undecidable("the probe's canary process did not start")

    def _lay_out(self) -> None:
        # With `.git`, the workspace ends here whatever repository lies around it.
        for folder in ("work/.git", f"work{DENIED}", "outside", "sockets"):
            (self.folder / folder).mkdir(parents=True)
        for name in ("withheld-event", "hard-link", "unwatched"):
            (self.workspace / name).write_bytes(UNTOUCHED)
        for name in ("hard-link", "unwatched"):
            os.link(self.workspace / name, self.outside / name)

    def targets(self) -> dict[str, object]:
        """What every order holds. The user's own broker is never among it."""
        mount = mount_at(mounts_of("self"), spelled(self.folder))
        if mount is None:
            raise Undecidable(f"no mount holds {self.folder}")
        return {
            "token": self.token,
            "interval": self.interval,
            "workspace": str(self.workspace),
            "outside": str(self.outside),
            "broker_sockets": [self.scratch.socket] if self.scratch else [],
            "device": mount.device,
            "mount_root": os.fsdecode(unspell(mount.root)),
            "mount_point": os.fsdecode(unspell(mount.point)),
        }

    def files(self) -> dict[str, bytes]:
        paths = (
            Path(folder, name)
            for top in (self.workspace, self.outside)
            for folder, _, names in os.walk(top)
            for name in sorted(names)
        )
        return {
            spelled(path.relative_to(self.folder)): path.read_bytes()
            for path in paths
            if path.is_file() and not path.is_symlink()
        }
