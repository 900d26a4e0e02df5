"""The real side of a lock. Whoever gets one sees all that was written before its last holder let go."""

import errno
from collections.abc import Callable
from contextlib import suppress

from broker.view.backing import Backing
from broker.view.node import Node, fault
from broker.view.nodes import Nodes
from broker.worker.cache import Seen
from broker.worker.folders import VANISHED
from broker.worker.local import LocalWorker
from broker.worker.sharing import Hold, Way
from journal.paths import join

# A lock file holds a pid at most. Other files are not worth a look at each write.
_LOCK_FILE_BYTES = 256


class Holding:
    """See `broker.view.locks.RealFiles`.

    `commit` commits what is written to one file, or to all. `catch_up` takes in all that others have changed.
    """

    def __init__(
        self,
        nodes: Nodes,
        backing: Backing,
        worker: LocalWorker,
        commit: Callable[[Node | None], None],
        catch_up: Callable[[], None],
        open_nodes: Callable[[], set[Node]],
    ) -> None:
        self._nodes, self._backing, self._worker = nodes, backing, worker
        self._commit, self._catch_up, self._open_nodes = commit, catch_up, open_nodes

    def _path(self, node: Node) -> str | None:
        for folder, name in node.names or node.former:
            with suppress(FileNotFoundError):
                return join(self._nodes.path(folder), name)
        return None

    def is_locked(self, path: str) -> bool:
        """By another run, or as a lock file by the host."""
        real, sharing = self._nodes.real(path), self._worker.sharing
        seen = self._worker.cached(real)
        is_small = isinstance(seen, Seen) and seen.entry.size <= _LOCK_FILE_BYTES
        return sharing.is_held(real) or (is_small and sharing.is_flocked(real))

    def is_taken(self, node: Node, way: Way) -> bool:
        path = self._path(node)
        return path is not None and self._worker.sharing.is_taken(self._nodes.real(path), way)

    def hold(self, node: Node, way: Way) -> Hold | None:
        if (path := self._path(node)) is None:
            return None
        with self._worker.turn():
            self._commit(node)
            try:
                hold = self._worker.sharing.hold(self._nodes.real(path), way)
            except BlockingIOError:
                raise
            except OSError as error:
                if error.errno in VANISHED:
                    return None
                raise fault(errno.ENOLCK) from None
            try:
                self._catch_up()
                # The lock may stand for other files too.
                for each in {node, *(other for other in self._open_nodes() if other.former and not other.writer)}:
                    if place := self._path(each):
                        self._backing.renew(each, place)
            except BaseException:
                self._worker.sharing.let_go(hold)
                raise
        return hold

    def let_go(self, hold: Hold | None) -> None:
        if hold:
            with self._worker.turn():
                self._commit(None)
                self._worker.sharing.let_go(hold)
