"""No lost updates: what a run has read, and whether it may replace that.

A shell ignores what `close` returns, so the answer must be given when a change begins. The path then stays reserved
until the change is committed, and other runs wait for that.
"""

import time
from collections.abc import Callable, Collection, Mapping

from broker.derived import Derived
from broker.protocol.operations import Operation
from broker.view.node import Later, Node
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.worker.cache import Seen
from broker.worker.local import LocalWorker
from broker.worker.sharing import Reservations
from journal.intervals import Commitment
from journal.paths import join, split
from journal.records import Peer

# Another run's version is usually committed well within this.
_PATIENCE_SECONDS = 5


class Updates:
    """`has_news` tells whether somebody has changed a real path, and the view has yet to take that in."""

    def __init__(
        self,
        nodes: Nodes,
        outbox: Outbox,
        worker: LocalWorker,
        commitment: Commitment,
        reservations: Reservations,
        has_news: Callable[[str], bool],
    ) -> None:
        self._nodes, self._outbox, self._worker = nodes, outbox, worker
        self._own, self._has_news = reservations, has_news
        self._derived = Derived(commitment.authority)
        self._refuses = commitment.authority.policy.races == "refuse"
        self._waiting_since: dict[str, float] = {}
        self._last_refusal: object = None

    @property
    def is_shared(self) -> bool:
        return len(self._worker.sharing.views) > 1

    def learn(self, node: Node) -> None:
        """The run has read the node's version."""
        if sha256 := node.sha256 or node.former_sha256:
            for folder, name in node.names or node.former:
                folder.known[name] = sha256

    def knows(self, node: Node) -> bool:
        folder, name = node.names[0] if node.names else (node, "")
        return folder.known.get(name) == node.sha256

    def _known(self, folder: Node, name: str, path: str, peer: Peer) -> str | None:
        known = folder.known.get(name)
        return None if known is None or self._derived.covers(path, peer) else known

    def basis(self, names: Collection[tuple[Node, str]], peer: Peer) -> dict[str, str]:
        """The versions on which a replacement under these names rests, by path."""
        basis = {}
        for folder, name in names:
            if name in folder.known and (folder.names or folder is self._nodes.top):
                path = join(self._nodes.path(folder), name)
                if known := self._known(folder, name, path, peer):
                    basis[path] = known
        return basis

    def basis_at(self, paths: Collection[str], peer: Peer) -> dict[str, str]:
        places = ((self._nodes.find(parent), name) for parent, name in map(split, paths))
        return self.basis([(folder, name) for folder, name in places if folder], peer)

    def wrote(self, names: Collection[tuple[Node, str]], sha256: str | None, onto: str | None = None) -> None:
        """What the run writes over a version that it knew, it knows too. An append needs to be `onto` that version."""
        for folder, name in names:
            if name in folder.known and onto in (None, folder.known[name]):
                if sha256:
                    folder.known[name] = sha256
                else:
                    del folder.known[name]

    def wrote_at(self, versions: Mapping[str, str | None]) -> None:
        for path, sha256 in versions.items():
            parent, name = split(path)
            if folder := self._nodes.find(parent):
                self.wrote([(folder, name)], sha256)

    def begin(
        self, peer: Peer, operation: Operation, folder: Node, name: str, path: str, *, appending: bool = False
    ) -> None:
        """Raises `ESTALE` if replacing the name would lose an update, or `Later`. Else the path is reserved."""
        real = self._nodes.real(path)
        if self._own.exclusive.get(real):
            return
        known = None if appending or not self._refuses else self._known(folder, name, path, peer)
        if known is None:
            self._reserve(real, exclusive=not appending)
            return
        with self._worker.turn():
            if not self._worker.is_as_cached(real) or self._version_at(real) != known:
                self._outbox.flush()
                self._outbox.recorder.look([path])
            found = self._version_at(real)
            if found in (known, None) and self._reserve(real, exclusive=True):
                return
            self._waiting_since.pop(real, None)
            # The kernel tries every call that meets ESTALE a second time.
            is_new, self._last_refusal = self._last_refusal != (peer, path, known, found), (peer, path, known, found)
            raise self._outbox.refuse_as_stale(peer, operation, {path: known} if is_new else {})

    def begin_removal(self, peer: Peer, operation: Operation, folder: Node, name: str) -> dict[str, str]:
        """Many programs replace a file by first taking it away. Git does so only after checks of its own."""
        if name not in folder.known or (peer.executable or "").endswith("/git"):
            return {}
        if basis := self.basis([(folder, name)], peer):
            self.begin(peer, operation, folder, name, operation.path)
        return basis

    def _version_at(self, real: str) -> str | None:
        seen = self._worker.cached(real)
        return seen.entry.sha256 if isinstance(seen, Seen) else None

    def _reserve(self, real: str, *, exclusive: bool) -> bool:
        """False once it has waited too long. It reserves before it looks, so that of two views one sees the other."""
        own, views = self._own.exclusive, self._worker.sharing.views
        earlier, own[real] = own.get(real), exclusive
        if len(views) == 1:
            return True
        in_the_way = (True, False) if exclusive else (True,)
        others = [view for view in views if view is not self._own and view.exclusive.get(real) in in_the_way]
        if not others and not self._has_news(real):
            self._waiting_since.pop(real, None)
            return True
        now = time.monotonic()
        # A request that was interrupted has left its time behind.
        if now - (since := self._waiting_since.setdefault(real, now)) > 2 * _PATIENCE_SECONDS:
            since = self._waiting_since[real] = now
        if now - since > _PATIENCE_SECONDS:
            del self._waiting_since[real]
            return False
        if earlier is None:
            del own[real]
        else:
            own[real] = earlier
        for view in others:
            view.hurry()
        raise Later

    def release(self, unfinished: Collection[Node]) -> None:
        """All is committed but what is being written to these."""
        own = self._own.exclusive
        reals = (self._nodes.real(path) for node in unfinished for path in self._nodes.paths(node))
        self._own.exclusive = {real: own[real] for real in reals if real in own}
        if len(self._own.exclusive) < len(own) and self._worker.sharing.sleepers:
            self._worker.sharing.wake_sleepers()

    def hurry_others(self, path: str) -> None:
        real = self._nodes.real(path)
        for view in self._worker.sharing.views:
            if view is not self._own and real in view.exclusive:
                view.hurry()
