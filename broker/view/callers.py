"""The process behind a request. The kernel gives the id of its thread."""

import os

from isolation.processes import status_of
from journal.paths import spell
from journal.records import Peer

_REMEMBERED = 4096


class Callers:
    def __init__(self, owner: Peer) -> None:
        self._owner = owner
        self._known: dict[int, tuple[bytes | None, Peer]] = {}

    def identify(self, thread: int) -> Peer:
        """The executable is read each time: a shell opens a file, and then becomes the program that writes to it."""
        try:
            executable = os.readlink(b"/proc/%d/exe" % thread)
        except OSError:
            executable = None
        known = self._known.get(thread)
        if known and known[0] == executable:
            return known[1]
        try:
            pid = int(status_of(thread)["Tgid"])
        except OSError:
            pid = thread
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        peer = Peer(self._owner.uid, self._owner.gid, pid, spell(executable) if executable else None)
        self._known[thread] = executable, peer
        return peer
