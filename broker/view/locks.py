"""`flock` and `fcntl` locks. Each is also a lock on the real file, and so holds against other runs and the host.

Mounts share no page cache, so two of them must never work on one database at once. While a run holds any `fcntl` lock
on a file, it therefore claims the whole real file.
"""

import errno
import fcntl
import os
import struct
from functools import partial
from typing import Protocol

from broker.view.node import Node, fault
from broker.worker.folders import by_descriptor
from broker.worker.sharing import Hold, Way
from journal.libc import memfd_create

_FLOCK = struct.Struct("hhqqi4x")
_TO_THE_END = 2**63 - 1


def _range(kind: int, start: int = 0, end: int = _TO_THE_END) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, start, 0 if end >= _TO_THE_END else end - start + 1, 0)


def _claim(fd: int) -> None:
    writable = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_RDWR
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _range(fcntl.F_WRLCK if writable else fcntl.F_RDLCK))


def _flock(kind: int, fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_NB | (fcntl.LOCK_EX if kind == fcntl.F_WRLCK else fcntl.LOCK_SH))


_CLAIM = Way("fcntl", False, _claim)
_FLOCKS = {kind: Way("flock", kind == fcntl.F_RDLCK, partial(_flock, kind)) for kind in (fcntl.F_RDLCK, fcntl.F_WRLCK)}


class RealFiles(Protocol):
    def is_taken(self, node: Node, way: Way) -> bool: ...

    def hold(self, node: Node, way: Way) -> Hold | None:
        """Lock the real file, and then show all that its last holder left. None if the node has no real file."""

    def let_go(self, hold: Hold | None) -> None:
        """Commit all that the run has written, and then unlock."""


class _Table:
    """Within the run the kernel keeps the locks for us: each owner has its own description of one empty file."""

    def __init__(self) -> None:
        self.fd = memfd_create("locks")
        # Owner -> its description, and the handles that it locked through.
        self.owners: dict[int, tuple[int, set[int]]] = {}
        self.hold: Hold | None = None

    def description(self, owner: int, handle: int) -> int:
        if owner not in self.owners:
            self.owners[owner] = os.open(by_descriptor(self.fd), os.O_RDWR), set()
        self.owners[owner][1].add(handle)
        return self.owners[owner][0]

    def drop(self, owner: int) -> None:
        if held := self.owners.pop(owner, None):
            os.close(held[0])

    @property
    def has_ranges(self) -> bool:
        return bool(_FLOCK.unpack(fcntl.fcntl(self.fd, fcntl.F_OFD_GETLK, _range(fcntl.F_WRLCK)))[0] != fcntl.F_UNLCK)

    def close(self) -> None:
        for owner in list(self.owners):
            self.drop(owner)
        os.close(self.fd)


class Locks:
    def __init__(self, real: RealFiles) -> None:
        self._real = real
        self._ranges: dict[Node, _Table] = {}
        # For each file with a `flock`: the table, and each holding handle's kind of lock and hold.
        self._whole: dict[Node, tuple[_Table, dict[int, tuple[int, Hold | None]]]] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._ranges or node in self._whole

    def flock(self, node: Node, handle: int, kind: int) -> None:
        """As in the kernel, a change of kind first gives up the lock."""
        if node in self._whole and self._whole[node][1].get(handle, (None,))[0] == kind:
            return
        self._drop_flock(node, handle)
        if kind == fcntl.F_UNLCK:
            return
        if self._real.is_taken(node, _FLOCKS[kind]):
            raise fault(errno.EAGAIN)
        table, holders = self._whole[node] = self._whole.get(node) or (_Table(), {})
        try:
            _flock(kind, table.description(handle, handle))
            holders[handle] = kind, self._real.hold(node, _FLOCKS[kind])
        except OSError:
            self._drop_flock(node, handle)
            raise

    def _drop_flock(self, node: Node, handle: int) -> None:
        if node in self._whole:
            table, holders = self._whole[node]
            if handle in holders:
                self._real.let_go(holders.pop(handle)[1])
            table.drop(handle)
            if not holders:
                self._whole.pop(node)[0].close()

    def _claimed(self, node: Node) -> _Table:
        if node not in self._ranges:
            if self._real.is_taken(node, _CLAIM):
                raise fault(errno.EAGAIN)
            table = self._ranges[node] = _Table()
            try:
                table.hold = self._real.hold(node, _CLAIM)
            except OSError:
                self._ranges.pop(node).close()
                raise
        return self._ranges[node]

    def _unclaim_if_free(self, node: Node) -> None:
        if (table := self._ranges.get(node)) and not table.has_ranges:
            self._real.let_go(table.hold)
            self._ranges.pop(node).close()

    def set(self, node: Node, handle: int, owner: int, start: int, end: int, kind: int) -> None:
        if kind != fcntl.F_UNLCK or node in self._ranges:
            fcntl.fcntl(self._claimed(node).description(owner, handle), fcntl.F_OFD_SETLK, _range(kind, start, end))
        if kind == fcntl.F_UNLCK:
            self._unclaim_if_free(node)

    def test(self, node: Node, handle: int, owner: int, start: int, end: int, kind: int) -> tuple[int, int, int]:
        """The start, end and kind of a lock that is in the way."""
        try:
            description = self._claimed(node).description(owner, handle)
        except BlockingIOError:
            return 0, _TO_THE_END, fcntl.F_WRLCK
        kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(description, fcntl.F_OFD_GETLK, _range(kind, start, end)))
        self._unclaim_if_free(node)
        return start, start + length - 1 if length else _TO_THE_END, kind

    def owner_closed(self, node: Node, owner: int) -> None:
        if table := self._ranges.get(node):
            table.drop(owner)
            self._unclaim_if_free(node)

    def handle_closed(self, node: Node, handle: int) -> None:
        self._drop_flock(node, handle)
        if table := self._ranges.get(node):
            for owner in [owner for owner, (_, handles) in table.owners.items() if handle in handles]:
                table.drop(owner)
            self._unclaim_if_free(node)

    def close(self) -> list[Hold]:
        """Returns the holds that are left."""
        tables = [*self._ranges.values(), *(table for table, _ in self._whole.values())]
        holds = [hold for _, holders in self._whole.values() for _, hold in holders.values()]
        for table in tables:
            table.close()
        return [hold for hold in (*holds, *(table.hold for table in tables)) if hold]
