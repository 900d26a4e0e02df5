"""Files in the view: opening, reading and writing them, and where one version ends and the next begins.

A version is finished when a writer's last descriptor is closed, when anybody opens or syncs the file, when it is
renamed, linked or removed, before bytes are overwritten that another descriptor could have read, and as time passes.
"""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from broker.protocol.operations import ABSENT, Operation, Write
from broker.seam import Content
from broker.view import wire
from broker.view.backing import Backing
from broker.view.drafts import Draft
from broker.view.holding import Holding
from broker.view.locks import Locks
from broker.view.node import Node, fault
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.view.updates import Updates
from broker.worker.cache import Seen
from broker.worker.local import LocalWorker
from journal.errors import Denied
from journal.paths import join, split
from journal.records import Peer
from journal.storage.deltas import MAX_DELTA_BYTES

# A file that stays open gets a version this often where that is cheap, and else after a pause this long.
VERSION_SECONDS = 0.5
# Other runs would read an empty file, where the writer was only slow to go on.
_EMPTIED_SECONDS = 4
_EMPTY = hashlib.sha256().hexdigest()
# Copying a large file again for each line that is appended would cost its whole size each time.
_KEPT_DRAFTS, _KEPT_DRAFT_BYTES = 8, 64 << 10
_PAGE = 4096
_OBEYS_MODES = os.geteuid() != 0
MAX_OPEN_FILES = 16_384


class Handle:
    __slots__ = ("flags", "guarded", "last_thread", "node", "number", "peer")

    def __init__(self, number: int, node: Node, peer: Peer, flags: int, guarded: bool) -> None:
        self.number, self.node, self.peer, self.flags, self.guarded = number, node, peer, flags, guarded
        self.last_thread = -1


def _is_shut_in(node: Node) -> bool:
    return any(not folder.mode & stat.S_IXUSR or _is_shut_in(folder) for folder, _ in node.names)


class Files:
    def __init__(
        self,
        nodes: Nodes,
        outbox: Outbox,
        updates: Updates,
        worker: LocalWorker,
        spool: Path,
        catch_up: Callable[[], None],
        *,
        may_bypass_cache: bool,
    ) -> None:
        self._may_bypass_cache = may_bypass_cache
        self._nodes, self._outbox, self._worker, self._spool = nodes, outbox, worker, spool
        self._numbers = count(1)
        self._sent_back: tuple[Node, Peer] | None = None
        self.handles: dict[int, Handle] = {}
        self._readers: dict[Node, dict[int, Peer]] = {}
        self.backing = Backing(nodes, outbox, worker, spool)
        self._holding = Holding(nodes, self.backing, worker, self._commit, catch_up, self._open_nodes)
        self.locks = Locks(self._holding)
        self._updates, outbox.on_flushed = updates, self._after_flush
        # Each with the time of its first byte that no version holds.
        self.unfinished: dict[Node, float] = {}
        self.due: float | None = None
        self._drafted: dict[Node, None] = {}
        # Whether `settle` has drafts to let go of.
        self.has_leftovers = False

    def open(self, node: Node, peer: Peer, flags: int) -> tuple[int, int]:
        """Returns the handle's number and the flags for the kernel."""
        self._check_open_files()
        if node.former and self._sent_back != (node, peer):
            # The kernel then looks the name up again. Only by way of /proc does it come back to this file.
            self._sent_back = node, peer
            raise fault(errno.ESTALE)
        self._sent_back = None
        if node.writer:
            self.finish(node)
        access, guarded = flags & os.O_ACCMODE, False
        if access != os.O_RDONLY or flags & os.O_TRUNC:
            for path in self._nodes.paths(node):
                self._outbox.check(peer, Write(path), writes=True)
                guarded |= self._outbox.is_guarded(path)
        if flags & os.O_TRUNC:
            self._check_quota(node, peer, 0)
            if self._is_empty_and_shared(node):
                # Lock files are opened so. An append of nothing needs no reservation, and wipes out nobody's bytes.
                self._draft(node, empty=True).must_append = True
            else:
                self._begin(node, peer)
                self._draft(node, empty=True).resize(0)
            self.backing.to_rebind.add(node)
            self._changed(node, peer)
        else:
            if not node.draft or not node.handles:
                self.backing.make_current(node)
            if access != os.O_WRONLY:
                self._note_read(node, peer)
                self._expect_reading(node)
        return self._new_handle(node, peer, flags, guarded)

    def _is_empty_and_shared(self, node: Node) -> bool:
        if node.size or not self._updates.is_shared:
            return False
        self.backing.make_current(node)
        return node.sha256 == _EMPTY

    def _expect_reading(self, node: Node) -> None:
        """Opening is no reading, so the first read must come as a request. That of an empty file never does."""
        if not node.size:
            self._updates.learn(node)
        elif not self._updates.knows(node):
            node.stale_pages = True
        if self._updates.is_shared and node.names:
            self._updates.hurry_others(self._nodes.path(node))

    def _begin(self, node: Node, peer: Peer, *, appending: bool = False) -> None:
        for folder, name in list(node.names or node.former):
            if folder.names or folder is self._nodes.top:
                path = join(self._nodes.path(folder), name)
                self._updates.begin(peer, Write(path), folder, name, path, appending=appending)

    def _after_flush(self) -> None:
        self.backing.rebind()
        self._updates.release(self.unfinished)

    def create(self, folder: Node, name: str, peer: Peer, flags: int, mode: int) -> tuple[Node, int, int]:
        self._check_open_files()
        path = join(self._nodes.path(folder), name)
        self._outbox.check(peer, operation := Write(path, mode), writes=True)
        appending = flags & (os.O_APPEND | os.O_EXCL | os.O_TRUNC) == os.O_APPEND
        self._updates.begin(peer, operation, folder, name, path, appending=appending)
        node = self._nodes.new(stat.S_IFREG, mode)
        node.names.append((folder, name))
        try:
            self._check_quota(node, peer, 0)
            self._take_room(node, peer, _PAGE)
            draft = self._draft(node, empty=True)
            if flags & os.O_EXCL and name.endswith(".lock"):
                # It must exclude the host and other runs too, so it has to be there before the reply.
                content, node.sha256 = draft.finish_version(None)
                self._outbox.send(peer, [Write(path, mode, ABSENT, str(node.mtime))], [content], wait=True)
                self.backing.to_rebind.add(node)
            else:
                # Somebody else may be making the same log at this moment.
                node.sha256, draft.must_append = (_EMPTY, True) if flags & os.O_APPEND else (None, False)
                self._changed(node, peer)
        except OSError:
            node.names.clear()
            self._nodes.forget(node, 0)
            raise
        node.names.clear()
        self._nodes.attach(folder, name, node)
        # The page cache cuts a write in two where it begins inside a page, and each part is a round trip.
        node.bypasses_cache = self._may_bypass_cache and flags & (os.O_ACCMODE | os.O_EXCL) == os.O_WRONLY | os.O_EXCL
        return node, *self._new_handle(node, peer, flags, self._outbox.is_guarded(path))

    def _check_open_files(self) -> None:
        if len(self.handles) >= MAX_OPEN_FILES:
            raise fault(errno.ENFILE)

    def _new_handle(self, node: Node, peer: Peer, flags: int, guarded: bool) -> tuple[int, int]:
        number, access = next(self._numbers), flags & os.O_ACCMODE
        self.handles[number] = Handle(number, node, peer, flags, guarded)
        node.handles += 1
        if access == os.O_RDONLY:
            self._readers.setdefault(node, {})[number] = peer
        node.writers += access != os.O_RDONLY
        if node.writers:
            self.backing.written[node] = None
        node.appenders += bool(access != os.O_RDONLY and flags & os.O_APPEND)
        # While one writer goes past the cache, all who join it must. What they map may then fall behind.
        is_direct = guarded or node.bypasses_cache
        options = wire.FOPEN_DIRECT_IO if is_direct else 0 if node.stale_pages else wire.FOPEN_KEEP_CACHE
        node.stale_pages = is_direct and (node.stale_pages or node.handles > 1)
        # A flush costs a round trip, and only releases locks. Handles like these rarely hold any, and lose them later.
        if access == os.O_RDONLY or (access == os.O_WRONLY and flags & os.O_EXCL and not self._outbox.is_exact):
            options |= wire.FOPEN_NOFLUSH
        return number, options

    def _note_read(self, node: Node, peer: Peer) -> None:
        if node.sha256 and node.read_sha256 != node.sha256 and not node.writer:
            node.read_sha256 = node.sha256
            for path in self._nodes.paths(node)[:1]:
                self._outbox.note_read(peer, path, node.sha256)

    def read(self, handle: Handle, offset: int, size: int) -> bytes:
        node = handle.node
        self.backing.hold_bytes(node)
        self._note_read(node, handle.peer)
        if not node.writer:
            self._updates.learn(node)
        return node.draft.read(offset, size) if node.draft else os.pread(node.backing, size, offset)

    def _draft(self, node: Node, *, empty: bool = False) -> Draft:
        if not node.draft:
            if not empty:
                self.backing.hold_bytes(node)
            node.draft = Draft(self._spool, -1 if empty else node.backing)
        self._drafted.pop(node, None)
        self._drafted[node] = None
        self.has_leftovers = True
        return node.draft

    def _changed(self, node: Node, peer: Peer) -> None:
        assert node.draft
        node.written_at, now = time.monotonic(), time.time_ns()
        if node not in self.unfinished:
            self._nodes.rewrites.note(node, now)
            self.unfinished[node] = node.written_at
            self.due = self.due or node.written_at + VERSION_SECONDS
        node.size, node.writer, node.mtime, node.ctime = node.draft.size, peer, now, now
        node.mode &= 0o1777

    def _check_quota(self, node: Node, peer: Peer, size: int, more: int = 0) -> None:
        if self._outbox.limits_size and node.names:
            drafts = [other.draft for other in self.unfinished if other.draft and other.names]
            unsaved = sum(draft.unsaved for draft in drafts) + more
            changes = len(drafts) + (node not in self.unfinished)
            self._outbox.check_quota(peer, Write(self._nodes.path(node)), size, changes, unsaved)

    def _take_room(self, node: Node, peer: Peer, more: int) -> None:
        """Only now can the writer be told. A hole counts too: it costs the agent nothing, but has to be stored."""
        self._outbox.room -= more
        if self._outbox.room >= 0 or not node.names:
            return
        size = more + sum(other.draft.unsaved for other in self.unfinished if other.draft and other.names)
        if not self._outbox.has_room(size):
            # Drafts may lie on the same disk.
            self._outbox.flush()
            self._drop_idle_drafts(keep=0, but=node)
            if not self._outbox.has_room(size):
                denial = Denied("no-room", "the history's quota, or the broker's disk, is used up: see `observer gc`")
                raise self._outbox.refuse(peer, Write(self._nodes.path(node)), denial)

    def write(self, handle: Handle, offset: int, data: bytes, *, appending: bool, may_fail: bool) -> None:
        node, peer = handle.node, handle.peer
        if node.is_refused:
            raise fault(errno.EDQUOT)
        if may_fail and not (node.writer and node.draft and (appending or not node.draft.only_appends)):
            self._begin(node, peer, appending=appending)
        draft = node.draft if node.draft and node.writer else self._draft(node)
        # The kernel's idea of the end is out of date if somebody else has appended.
        offset = draft.size if appending else offset
        end = offset + len(data)
        if self._outbox.limits_size:
            try:
                self._check_quota(node, peer, max(draft.size, end), len(data))
            except OSError:
                if node.writer and not draft.size:
                    self._take_back_emptying(node)
                raise
        self._take_room(node, peer, max(len(data), end - draft.size))
        is_full = (
            end > MAX_DELTA_BYTES
            and node.sha256
            and draft.has_only_grown
            and draft.unsaved + len(data) > MAX_DELTA_BYTES
        )
        if is_full or (node.handles > 1 and draft.overlaps_unsaved(offset, end)):
            self.finish(node)
        draft.write(offset, data, appending=appending)
        self._changed(node, peer)
        node.stale_pages |= handle.guarded
        # A size of whole pages may be a large file's first part.
        if handle.guarded and draft.size % _PAGE:
            self.finish(node, may_fail=True)

    def _take_back_emptying(self, node: Node) -> None:
        """Else a denied write would still leave an empty file in place of the old one."""
        node.writer, node.sha256, node.is_refused = None, "", True
        del self.unfinished[node]
        node.drop_bytes()
        self._outbox.doubts += self._nodes.paths(node)

    def resize(self, node: Node, peer: Peer, size: int) -> None:
        paths = self._nodes.paths(node)
        for path in paths:
            self._outbox.check(peer, Write(path), writes=True)
        self._check_quota(node, peer, size, max(0, size - node.size))
        self._begin(node, peer)
        if size > node.size:
            self._take_room(node, peer, size - node.size)
        # Else truncating would wipe out bytes that no version holds.
        if size < node.size and node.writer:
            self.finish(node)
        self._draft(node, empty=not size).resize(size)
        self._changed(node, peer)
        if not node.writers or any(map(self._outbox.is_guarded, paths)):
            self.finish(node, may_fail=True)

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
        onto = (node.sha256 or _EMPTY) if draft.only_appends else None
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
        if node in self._readers:
            self._note_read(node, next(iter(self._readers[node].values())))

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
        content = self._draft(node).whole()
        # The copy may have caught somebody else's write, so the node's digest does not vouch for it.
        node.sha256 = hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else node.sha256
        return content

    def release(self, handle: Handle) -> None:
        node = handle.node
        del self.handles[handle.number]
        node.handles -= 1
        was_writer = handle.flags & os.O_ACCMODE != os.O_RDONLY
        node.writers -= was_writer
        if not was_writer:
            del self._readers[node][handle.number]
            if not self._readers[node]:
                del self._readers[node]
        if not node.writers:
            self.backing.written.pop(node, None)
            node.bypasses_cache = node.is_refused = False
        node.appenders -= bool(was_writer and handle.flags & os.O_APPEND)
        if node.writer and (was_writer or not node.handles):
            self.finish(node)
        if node in self.locks:
            self.locks.handle_closed(node, handle.number)
        self.has_leftovers |= bool(node.draft)
        if not node.handles and (not node.draft or not node.names):
            node.drop_bytes()

    def flush(self, node: Node, owner: int) -> None:
        """One of its descriptors is being closed. Only now can a grant for one exact content be answered."""
        self.locks.owner_closed(node, owner)
        if self._outbox.is_exact and node.draft and node.draft.unsaved:
            self.finish(node, may_fail=True)

    def _open_nodes(self) -> set[Node]:
        return {handle.node for handle in self.handles.values()}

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
        self._drop_idle_drafts(_KEPT_DRAFTS)

    def _drop_idle_drafts(self, keep: int, but: Node | None = None) -> None:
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
        for node in {*self._drafted, *self._open_nodes()}:
            node.drop_bytes()
