"""Mounts inside a workspace. They raise no file event, and neither the watch nor the root covers what they hide."""

import os
import select

from broker.seam import Blindness
from isolation.mounts import mounts_of
from journal.intervals import MAX_EXAMPLES
from journal.paths import below


class Mounts:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._poll = select.poll()
        self._poll.register(self._table, select.POLLPRI)
        self._known = self._inside()

    def close(self) -> None:
        os.close(self._table)

    def _inside(self) -> set[tuple[int, str]]:
        return {(mount.id, path) for mount in mounts_of("self") if (path := below(self._workspace, mount.point))}

    def blindness(self, *, standing: bool) -> list[Blindness]:
        """The mounts that came or went since the last call, and with `standing` also those that stayed."""
        before = self._known
        if self._poll.poll(0):
            self._known = self._inside()
        elif not standing:
            return []
        mounts = before | self._known if standing else before ^ self._known
        paths = tuple(sorted({path for _, path in mounts})[:MAX_EXAMPLES])
        return (
            [Blindness("mount", "something is or was mounted there, over what the path holds", paths)] if paths else []
        )
