"""The real side of a lock. Whoever gets one sees all that was written before its last holder let go."""

from collections.abc import Callable
from contextlib import suppress

from broker.view.backing import Backing
from broker.view.nodes import Node, Nodes
from broker.worker.local import LocalWorker
from broker.worker.sharing import Hold, Way
from journal.paths import join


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
    ) -> None:
        self._nodes, self._backing, self._worker = nodes, backing, worker
        self._commit, self._catch_up = commit, catch_up

    def _path(self, node: Node) -> str | None:
        for folder, name in node.names or node.former:
            with suppress(FileNotFoundError):
                return join(self._nodes.path(folder), name)
        return None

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
            except OSError:
                return None
            try:
                self._catch_up()
                self._backing.renew(node, path)
            except BaseException:
                self._worker.sharing.let_go(hold)
                raise
        return hold

    def let_go(self, hold: Hold | None) -> None:
        if hold:
            with self._worker.turn():
                self._commit(None)
                self._worker.sharing.let_go(hold)
