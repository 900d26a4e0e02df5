"""The files that a run has open, and how the kernel is to treat each descriptor."""

import errno
import os
from itertools import count

from broker.view import wire
from broker.view.backing import Backing
from broker.view.node import Node, fault
from journal.records import Peer

MAX_OPEN_FILES = 16_384


class Handle:
    __slots__ = ("flags", "guarded", "last_thread", "node", "number", "peer")

    def __init__(self, number: int, node: Node, peer: Peer, flags: int, guarded: bool) -> None:
        self.number, self.node, self.peer, self.flags, self.guarded = number, node, peer, flags, guarded
        self.last_thread = -1


class Handles:
    """With `asks_at_close`, every writer's `close` can be answered."""

    def __init__(self, backing: Backing, *, asks_at_close: bool) -> None:
        self._written, self._asks_at_close = backing.written, asks_at_close
        self._numbers = count(1)
        self.by_number: dict[int, Handle] = {}
        self.readers: dict[Node, dict[int, Peer]] = {}

    def require_room(self) -> None:
        if len(self.by_number) >= MAX_OPEN_FILES:
            raise fault(errno.ENFILE)

    def nodes(self) -> set[Node]:
        return {handle.node for handle in self.by_number.values()}

    def add(self, node: Node, peer: Peer, flags: int, guarded: bool) -> tuple[int, int]:
        """Returns the handle's number and the flags for the kernel."""
        number, access = next(self._numbers), flags & os.O_ACCMODE
        self.by_number[number] = Handle(number, node, peer, flags, guarded)
        node.handles += 1
        if access == os.O_RDONLY:
            self.readers.setdefault(node, {})[number] = peer
        else:
            node.writers += 1
            node.appenders += bool(flags & os.O_APPEND)
            self._written[node] = None
        # While one writer goes past the cache, all who join it must. What they map may then fall behind.
        is_direct = guarded or node.bypasses_cache
        options = wire.FOPEN_DIRECT_IO if is_direct else 0 if node.stale_pages else wire.FOPEN_KEEP_CACHE
        node.stale_pages = is_direct and (node.stale_pages or node.handles > 1)
        # A flush costs a round trip, and only releases locks. Handles like these rarely hold any, and lose them later.
        if access == os.O_RDONLY or (access == os.O_WRONLY and flags & os.O_EXCL and not self._asks_at_close):
            options |= wire.FOPEN_NOFLUSH
        return number, options

    def remove(self, handle: Handle) -> bool:
        """Returns whether it was a writer's."""
        node, was_writer = handle.node, handle.flags & os.O_ACCMODE != os.O_RDONLY
        del self.by_number[handle.number]
        node.handles -= 1
        if was_writer:
            node.writers -= 1
            node.appenders -= bool(handle.flags & os.O_APPEND)
        else:
            del self.readers[node][handle.number]
            if not self.readers[node]:
                del self.readers[node]
        if not node.writers:
            self._written.pop(node, None)
            node.bypasses_cache = node.is_refused = False
        return was_writer
