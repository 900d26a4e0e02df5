"""Where one version of a file ends and the next begins.

A version is finished when a writer's last descriptor is closed, when anybody opens or syncs the file, when it is
renamed, linked or removed, before bytes are overwritten that another descriptor could have read, and as time passes.
"""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from broker.protocol.operations import Operation, Write
from broker.seam import Content
from broker.view.backing import Backing
from broker.view.drafts import Draft
from broker.view.handles import Handles
from broker.view.holding import Holding
from broker.view.locks import Locks
from broker.view.node import Node, fault
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.view.updates import Updates
from broker.worker.cache import Seen
from broker.worker.local import LocalWorker
from journal.paths import split
from journal.records import Peer
from journal.storage.deltas import MAX_DELTA_BYTES

# A file that stays open gets a version this often where that is cheap, and else after a pause this long.
VERSION_SECONDS = 0.5
EMPTY = hashlib.sha256().hexdigest()
# Other runs would read an empty file, where the writer was only slow to go on.
_EMPTIED_SECONDS = 4
# Copying a large file again for each line that is appended would cost its whole size each time.
_KEPT_DRAFTS, _KEPT_DRAFT_BYTES = 8, 64 << 10
_OBEYS_MODES = os.geteuid() != 0


def _is_shut_in(node: Node) -> bool:
    return any(not folder.mode & stat.S_IXUSR or _is_shut_in(folder) for folder, _ in node.names)


class Versions:
    """`catch_up` takes in all that others have changed."""

    def __init__(
        self,
        nodes: Nodes,
        outbox: Outbox,
        updates: Updates,
        worker: LocalWorker,
        spool: Path,
        catch_up: Callable[[], None],
    ) -> None:
        self._nodes, self._outbox, self._worker, self._spool = nodes, outbox, worker, spool
        self.backing = Backing(nodes, outbox, worker, spool)
        self.handles = Handles(self.backing, asks_at_close=outbox.is_exact)
        self._holding = Holding(nodes, self.backing, worker, self._commit, catch_up, self.handles.nodes)
        self.locks = Locks(self._holding)
        self._updates, outbox.on_flushed = updates, self._after_flush
        # Each with the time of its first byte that no version holds.
        self.unfinished: dict[Node, float] = {}
        self.due: float | None = None
        self._drafted: dict[Node, None] = {}
        # Whether `settle` has drafts to let go of.
        self.has_leftovers = False

    def _after_flush(self) -> None:
        self.backing.rebind()
        self._updates.release(self.unfinished)

    def note_read(self, node: Node, peer: Peer) -> None:
        if node.sha256 and node.read_sha256 != node.sha256 and not node.writer:
            node.read_sha256 = node.sha256
            for path in self._nodes.paths(node)[:1]:
                self._outbox.note_read(peer, path, node.sha256)

    def draft(self, node: Node, *, empty: bool = False) -> Draft:
        if not node.draft:
            if not empty:
                self.backing.hold_bytes(node)
            node.draft = Draft(self._spool, -1 if empty else node.backing)
        self._drafted.pop(node, None)
        self._drafted[node] = None
        self.has_leftovers = True
        return node.draft

    def changed(self, node: Node, peer: Peer) -> None:
        assert node.draft
        node.written_at, now = time.monotonic(), time.time_ns()
        if node not in self.unfinished:
            self._nodes.rewrites.note(node, now)
            self.unfinished[node] = node.written_at
            self.due = self.due or node.written_at + VERSION_SECONDS
        node.size, node.writer, node.mtime, node.ctime = node.draft.size, peer, now, now
        node.mode &= 0o1777

    def finish(self, node: Node, *, may_fail: bool = False, at_the_end: bool = False) -> None:
        """End the version that is being written. With `may_fail`, the caller can still be told of a denial."""
        peer, draft = node.writer, node.draft
        # The broker cannot enter a closed folder either, so that version waits until it is opened again.
        if not peer or not draft or (_OBEYS_MODES and not at_the_end and _is_shut_in(node)):
            return
        node.writer = None
        del self.unfinished[node]
        paths = self._nodes.paths(node)
        if not paths:
            if node.lost_path:
                self._send_displaced(node, peer, draft)
            return
        guarded = any(map(self._outbox.is_guarded, paths))
        # A lock is on the real inode, and a read-only folder takes no new one.
        may_be_locked = node in self.locks or bool(node.sha256 and self._holding.is_locked(paths[0]))
        in_place = may_be_locked or any(not folder.mode & stat.S_IWUSR for folder, _ in node.names)
        onto = (node.sha256 or EMPTY) if draft.only_appends else None
        basis = None if onto else self._updates.basis(node.names, peer)
        content, node.sha256 = draft.finish_version(None if guarded else node.sha256, in_place=in_place)
        try:
            self.send_content(
                node, peer, paths, content, wait=guarded, promised=not may_fail and not guarded, basis=basis
            )
            self._updates.wrote(node.names, node.sha256, onto)
        except OSError:
            # The keeper said no, so the view goes back to what is recorded.
            node.sha256 = ""
            self.settle()
            if may_fail:
                raise
        # Its bytes reach a reader from the kernel's cache, with no request.
        if node in self.handles.readers:
            self.note_read(node, next(iter(self.handles.readers[node].values())))

    def _send_displaced(self, node: Node, peer: Peer, draft: Draft) -> None:
        """Somebody removed or replaced the file. In a plain folder these bytes would go with it."""
        content, node.sha256 = draft.finish_version(node.sha256)
        self._outbox.store_displaced(peer, node.lost_path, content)

    def send_content(
        self,
        node: Node,
        peer: Peer,
        paths: list[str],
        content: Content,
        *,
        wait: bool,
        promised: bool = False,
        basis: dict[str, str] | None = None,
    ) -> None:
        if node.handles:
            self.backing.to_rebind.add(node)
        writes: list[Operation] = [Write(path, node.mode & 0o1777, mtime=str(node.mtime)) for path in paths]
        self._outbox.send(
            peer, writes, [content] * len(paths), wait=wait, promised=promised, sha256=node.sha256, basis=basis
        )
        if node.sha256 is None and isinstance(seen := self._worker.cached(self._nodes.real(paths[0])), Seen):
            node.sha256 = seen.entry.sha256

    def sync(self, node: Node) -> None:
        lost = self._outbox.lost
        self.finish(node)
        self.settle()
        if self._outbox.lost != lost:
            raise fault(errno.EIO)

    def whole(self, node: Node) -> Content:
        self.finish(node)
        content = self.draft(node).whole()
        # The copy may have caught somebody else's write, so the node's digest does not vouch for it.
        node.sha256 = hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else node.sha256
        return content

    def _commit(self, node: Node | None) -> None:
        for each in [node] if node else list(self.unfinished):
            self.finish(each)
        self._outbox.flush()

    def finish_open(self) -> None:
        for node in list(self.unfinished):
            self.finish(node)

    def finish_overdue(self) -> None:
        now = time.monotonic()
        for node, since in () if self._outbox.wants_whole_files else list(self.unfinished.items()):
            draft = node.draft
            if not node.size and self._updates.is_shared and now < since + _EMPTIED_SECONDS:
                continue
            is_cheap = draft and (draft.size <= MAX_DELTA_BYTES or (node.sha256 and draft.has_only_grown))
            if (since if is_cheap else node.written_at) + VERSION_SECONDS <= now:
                self.finish(node)
        self.due = now + VERSION_SECONDS / 4 if self.unfinished else None

    def finish_all(self) -> None:
        for node in list(self.unfinished):
            self.finish(node, at_the_end=True)

    def settle(self) -> None:
        """Commit what is waiting, take back what the keeper refused, and let go of drafts that are no longer needed."""
        self._outbox.flush()
        doubts, self._outbox.doubts = self._outbox.doubts, []
        for node in [node for node in self._nodes.overdue if not node.writer]:
            self._nodes.overdue.remove(node)
            doubts += self._nodes.paths(node)
        if doubts:
            self.backing.refresh([split(path) for path in doubts])
        self._nodes.rewrites.tell_apart()
        self.has_leftovers = False
        self.drop_idle_drafts(_KEPT_DRAFTS)

    def drop_idle_drafts(self, keep: int, but: Node | None = None) -> None:
        idle = [node for node in self._drafted if not node.handles and not node.writer and node is not but]
        kept = [node for node in reversed(idle) if node.names and node.draft and node.size > _KEPT_DRAFT_BYTES][:keep]
        for node in idle:
            if node not in kept:
                del self._drafted[node]
                node.drop_bytes()

    def close(self) -> None:
        with self._worker.turn():
            for hold in self.locks.close():
                self._worker.sharing.let_go(hold)
        for node in {*self._drafted, *self.handles.nodes()}:
            node.drop_bytes()
