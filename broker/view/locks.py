"""`fcntl` locks. Inside the view they work as anywhere. Across its edge, a locked file is one side's alone.

Mounts share no page cache, so two of them must never have one database open. A run's first lock on a file therefore
claims the whole real file, until the run has closed it and its changes have arrived there.
"""

import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress

from broker.view.nodes import Node, fault
from broker.worker.folders import by_descriptor

_FLOCK = struct.Struct("hhqqi4x")
_TO_THE_END = 2**63 - 1


def _flock(kind: int, start: int = 0, end: int = _TO_THE_END) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, start, 0 if end >= _TO_THE_END else end - start + 1, 0)


class _Locked:
    """The kernel keeps the ranges for us: each owner locks its own description of one empty file."""

    def __init__(self, claim: int) -> None:
        self.claim = claim
        self.table = os.memfd_create("locks")
        # Owner -> its description, and the handles that it locked through.
        self.owners: dict[int, tuple[int, set[int]]] = {}

    def description(self, owner: int, handle: int) -> int:
        if owner not in self.owners:
            self.owners[owner] = os.open(by_descriptor(self.table), os.O_RDWR), set()
        self.owners[owner][1].add(handle)
        return self.owners[owner][0]

    def drop(self, owner: int) -> None:
        if held := self.owners.pop(owner, None):
            os.close(held[0])


class Locks:
    """`open_real` gives a descriptor of a node's real file once that is up to date, or -1 if it has none."""

    def __init__(self, open_real: Callable[[Node], int]) -> None:
        self._open_real = open_real
        self.locked: dict[Node, _Locked] = {}

    def _claim(self, node: Node) -> int:
        real = self._open_real(node)
        if real < 0:
            return real
        try:
            writable = fcntl.fcntl(real, fcntl.F_GETFL) & os.O_RDWR
            fcntl.fcntl(real, fcntl.F_OFD_SETLK, _flock(fcntl.F_WRLCK if writable else fcntl.F_RDLCK))
        except OSError:
            os.close(real)
            raise fault(errno.EAGAIN) from None
        return real

    def _of(self, node: Node) -> _Locked:
        if node not in self.locked:
            self.locked[node] = _Locked(self._claim(node))
        return self.locked[node]

    def follow_replacement(self, node: Node) -> None:
        """The real file is a new one, so the claim must move to it."""
        if locked := self.locked.get(node):
            if locked.claim >= 0:
                os.close(locked.claim)
            locked.claim = -1
            with suppress(BlockingIOError):
                locked.claim = self._claim(node)

    def set(self, node: Node, handle: int, owner: int, start: int, end: int, kind: int) -> None:
        if kind != fcntl.F_UNLCK or node in self.locked:
            fcntl.fcntl(self._of(node).description(owner, handle), fcntl.F_OFD_SETLK, _flock(kind, start, end))

    def test(self, node: Node, handle: int, owner: int, start: int, end: int, kind: int) -> tuple[int, int, int]:
        """The start, end and kind of a lock that is in the way."""
        try:
            description = self._of(node).description(owner, handle)
        except BlockingIOError:
            return 0, _TO_THE_END, fcntl.F_WRLCK
        kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(description, fcntl.F_OFD_GETLK, _flock(kind, start, end)))
        return start, start + length - 1 if length else _TO_THE_END, kind

    def owner_closed(self, node: Node, owner: int) -> None:
        if locked := self.locked.get(node):
            locked.drop(owner)

    def handle_closed(self, node: Node, handle: int) -> None:
        locked = self.locked[node]
        for owner in [owner for owner, (_, handles) in locked.owners.items() if handle in handles]:
            locked.drop(owner)

    def give_up(self, node: Node) -> None:
        locked = self.locked.pop(node)
        for fd in (locked.claim, locked.table, *(description for description, _ in locked.owners.values())):
            if fd >= 0:
                os.close(fd)
