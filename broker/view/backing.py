"""The real file behind a node: holding it open, and noticing that somebody else has changed, moved or replaced it."""

import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from broker.view.drafts import Draft
from broker.view.node import Node, fault
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.worker.cache import Seen, stamp_of
from broker.worker.local import LocalWorker
from journal.paths import split


class Backing:
    def __init__(self, nodes: Nodes, outbox: Outbox, worker: LocalWorker, spool: Path) -> None:
        self._nodes, self._outbox, self._worker, self._spool = nodes, outbox, worker, spool
        # The files that are open for writing.
        self.written: dict[Node, None] = {}
        # Open files whose real one the waiting changes will make or replace.
        self.to_rebind: set[Node] = set()

    def hold_bytes(self, node: Node) -> None:
        if not node.draft and node.backing < 0:
            self.make_current(node)

    def make_current(self, node: Node) -> None:
        """See to it that the node has its bytes at hand, and that they are what the real tree holds now."""
        if not node.names and (node.draft or node.backing >= 0):
            return
        if node.draft and self._outbox.due is not None:
            return
        if self._try_backing(node):
            return
        # Either the run's own changes are still on their way, or somebody else has changed the file.
        self._outbox.flush()
        path = self._nodes.path(node)
        with self._worker.turn():
            self._outbox.recorder.look([path])
            self.refresh([split(path)])
            # The kernel then looks the name up again.
            if not node.names:
                raise fault(errno.ESTALE)
            self._try_backing(node, insist=True)

    def _try_backing(self, node: Node, *, insist: bool = False) -> bool:
        """With `insist`, a file that never stops changing is taken as it is."""
        if not node.names:
            raise fault(errno.ESTALE)
        real = self._nodes.real(self._nodes.path(node))
        try:
            fd = self._worker.open_unchecked(real)
        except OSError:
            if insist:
                raise
            return False
        seen, status = self._worker.cached(real), os.fstat(fd)
        is_current = isinstance(seen, Seen) and seen.entry.sha256 == node.sha256 and seen.stamp == stamp_of(status)
        if not (is_current or insist) or not stat.S_ISREG(status.st_mode):
            os.close(fd)
            if insist:
                raise fault(errno.ESTALE)
            return False
        if node.backing >= 0:
            os.close(node.backing)
        node.backing = fd
        return True

    def rebind(self) -> None:
        """An open file's descriptor of the real one tells later whether that was replaced, and where it has gone."""
        nodes, self.to_rebind = self.to_rebind, set()
        for node in nodes:
            is_bound = not node.handles or not self._nodes.paths(node) or self._try_backing(node)
            # What is left is of the file that this run has replaced itself.
            if not is_bound and node.backing >= 0 and not os.fstat(node.backing).st_nlink:
                os.close(node.backing)
                node.backing = -1

    def refresh(self, changed: Sequence[tuple[str, str | None]]) -> None:
        """Take over what others did to these folders and names. Nothing may be waiting."""
        with self._worker.turn():
            paths = {node: known[0] for node in self.written if (known := self._nodes.paths(node))}
            for folder, name in dict.fromkeys(changed):
                self._nodes.refresh(folder, name)
            # A file that is being written goes where the real one went, or is displaced.
            for node, path in paths.items():
                if not self._nodes.paths(node):
                    moved_to = self._worker.place_of(node.backing) if node.backing >= 0 else None
                    if not (moved_to and self._nodes.adopt(node, moved_to)):
                        node.draft = node.draft or Draft(self._spool, node.backing)
                        node.lost_path, node.sha256 = path, None

    def renew(self, node: Node, path: str) -> None:
        """Make an open file the one that stands at `path` now, as others' writes would have in a plain folder."""
        real = self._nodes.real(path)
        if not self._worker.is_as_cached(real):
            self._outbox.recorder.look([path])
            self.refresh([split(path)])
        seen = self._worker.cached(real)
        if isinstance(seen, Seen) and seen.entry.sha256 and not node.names and self._nodes.adopt(node, real):
            node.lost_path = ""
            self._nodes.take_version(node, seen)
        if node.names:
            self._try_backing(node)
