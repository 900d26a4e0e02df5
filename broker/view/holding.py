"""The real side of a lock. Whoever gets one sees all that was written before its last holder let go."""

from collections.abc import Callable

from broker.view.backing import Backing
from broker.view.nodes import Node, Nodes
from broker.worker.local import LocalWorker
from broker.worker.sharing import Hold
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

    def hold(self, node: Node, take: Callable[[int], None]) -> Hold | None:
        if not (places := node.names or node.former):
            return None
        folder, name = places[0]
        with self._worker.turn():
            self._commit(node)
            try:
                path = join(self._nodes.path(folder), name)
                hold = self._worker.sharing.hold(self._nodes.real(path), take)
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
