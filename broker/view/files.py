"""Files in the view: opening, reading, writing and closing them, and refusing what may not be written."""

import errno
import os
import stat

from broker.protocol.operations import ABSENT, Write
from broker.view.handles import Handle
from broker.view.node import Node, fault
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.view.updates import Updates
from broker.view.versions import EMPTY, Versions
from journal.errors import Denied
from journal.paths import join
from journal.records import Peer
from journal.storage.deltas import MAX_DELTA_BYTES

_PAGE = 4096


class Files:
    def __init__(
        self, nodes: Nodes, outbox: Outbox, updates: Updates, versions: Versions, *, may_bypass_cache: bool
    ) -> None:
        self._nodes, self._outbox, self._updates, self._versions = nodes, outbox, updates, versions
        self._backing, self._handles, self.locks = versions.backing, versions.handles, versions.locks
        self._may_bypass_cache = may_bypass_cache
        self._sent_back: tuple[Node, Peer] | None = None
        self.handles = versions.handles.by_number

    def open(self, node: Node, peer: Peer, flags: int) -> tuple[int, int]:
        """Returns the handle's number and the flags for the kernel."""
        self._handles.require_room()
        if node.former and self._sent_back != (node, peer):
            # The kernel then looks the name up again. Only by way of /proc does it come back to this file.
            self._sent_back = node, peer
            raise fault(errno.ESTALE)
        self._sent_back = None
        if node.writer:
            self._versions.finish(node)
        access, guarded = flags & os.O_ACCMODE, False
        if access != os.O_RDONLY or flags & os.O_TRUNC:
            for path in self._nodes.paths(node):
                self._outbox.check(peer, Write(path), writes=True)
                guarded |= self._outbox.is_guarded(path)
        if flags & os.O_TRUNC:
            self._check_quota(node, peer, 0)
            if self._is_empty_and_shared(node):
                # Lock files are opened so. An append of nothing needs no reservation, and wipes out nobody's bytes.
                self._versions.draft(node, empty=True).must_append = True
            else:
                self._begin(node, peer)
                self._versions.draft(node, empty=True).resize(0)
            self._backing.to_rebind.add(node)
            self._versions.changed(node, peer)
        else:
            if not node.draft or not node.handles:
                self._backing.make_current(node)
            if access != os.O_WRONLY:
                self._versions.note_read(node, peer)
                self._expect_reading(node)
        return self._handles.add(node, peer, flags, guarded)

    def _is_empty_and_shared(self, node: Node) -> bool:
        if node.size or not self._updates.is_shared:
            return False
        self._backing.make_current(node)
        return node.sha256 == EMPTY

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

    def create(self, folder: Node, name: str, peer: Peer, flags: int, mode: int) -> tuple[Node, int, int]:
        self._handles.require_room()
        path = join(self._nodes.path(folder), name)
        self._outbox.check(peer, operation := Write(path, mode), writes=True)
        appending = flags & (os.O_APPEND | os.O_EXCL | os.O_TRUNC) == os.O_APPEND
        self._updates.begin(peer, operation, folder, name, path, appending=appending)
        node = self._nodes.new(stat.S_IFREG, mode)
        node.names.append((folder, name))
        try:
            self._check_quota(node, peer, 0)
            self._take_room(node, peer, _PAGE)
            draft = self._versions.draft(node, empty=True)
            if flags & os.O_EXCL and name.endswith(".lock"):
                # It must exclude the host and other runs too, so it has to be there before the reply.
                content, node.sha256 = draft.finish_version(None)
                self._outbox.send(peer, [Write(path, mode, ABSENT, str(node.mtime))], [content], wait=True)
                self._backing.to_rebind.add(node)
            else:
                # Somebody else may be making the same log at this moment.
                node.sha256, draft.must_append = (EMPTY, True) if flags & os.O_APPEND else (None, False)
                self._versions.changed(node, peer)
        except OSError:
            node.names.clear()
            self._nodes.forget(node, 0)
            raise
        node.names.clear()
        self._nodes.attach(folder, name, node)
        # The page cache cuts a write in two where it begins inside a page, and each part is a round trip.
        node.bypasses_cache = self._may_bypass_cache and flags & (os.O_ACCMODE | os.O_EXCL) == os.O_WRONLY | os.O_EXCL
        return node, *self._handles.add(node, peer, flags, self._outbox.is_guarded(path))

    def read(self, handle: Handle, offset: int, size: int) -> bytes:
        node = handle.node
        self._backing.hold_bytes(node)
        self._versions.note_read(node, handle.peer)
        if not node.writer:
            self._updates.learn(node)
        return node.draft.read(offset, size) if node.draft else os.pread(node.backing, size, offset)

    def _check_quota(self, node: Node, peer: Peer, size: int, more: int = 0) -> None:
        if self._outbox.limits_size and node.names:
            drafts = [other.draft for other in self._versions.unfinished if other.draft and other.names]
            unsaved = sum(draft.unsaved for draft in drafts) + more
            changes = len(drafts) + (node not in self._versions.unfinished)
            self._outbox.check_quota(peer, Write(self._nodes.path(node)), size, changes, unsaved)

    def _take_room(self, node: Node, peer: Peer, more: int) -> None:
        """Only now can the writer be told. A hole counts too: it costs the agent nothing, but has to be stored."""
        self._outbox.room -= more
        if self._outbox.room >= 0 or not node.names:
            return
        size = more + sum(other.draft.unsaved for other in self._versions.unfinished if other.draft and other.names)
        if not self._outbox.has_room(size):
            # Drafts may lie on the same disk.
            self._outbox.flush()
            self._versions.drop_idle_drafts(keep=0, but=node)
            if not self._outbox.has_room(size):
                denial = Denied("no-room", "the history's quota, or the broker's disk, is used up: see `observer gc`")
                raise self._outbox.refuse(peer, Write(self._nodes.path(node)), denial)

    def write(self, handle: Handle, offset: int, data: bytes, *, appending: bool, may_fail: bool) -> None:
        node, peer = handle.node, handle.peer
        if node.is_refused:
            raise fault(errno.EDQUOT)
        if may_fail and not (node.writer and node.draft and (appending or not node.draft.only_appends)):
            self._begin(node, peer, appending=appending)
        draft = node.draft if node.draft and node.writer else self._versions.draft(node)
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
            self._versions.finish(node)
        draft.write(offset, data, appending=appending)
        self._versions.changed(node, peer)
        node.stale_pages |= handle.guarded
        # A size of whole pages may be a large file's first part.
        if handle.guarded and draft.size % _PAGE:
            self._versions.finish(node, may_fail=True)

    def _take_back_emptying(self, node: Node) -> None:
        """Else a denied write would still leave an empty file in place of the old one."""
        node.writer, node.sha256, node.is_refused = None, "", True
        del self._versions.unfinished[node]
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
            self._versions.finish(node)
        self._versions.draft(node, empty=not size).resize(size)
        self._versions.changed(node, peer)
        if not node.writers or any(map(self._outbox.is_guarded, paths)):
            self._versions.finish(node, may_fail=True)

    def release(self, handle: Handle) -> None:
        node, was_writer = handle.node, self._handles.remove(handle)
        if node.writer and (was_writer or not node.handles):
            self._versions.finish(node)
        if node in self.locks:
            self.locks.handle_closed(node, handle.number)
        self._versions.has_leftovers |= bool(node.draft)
        if not node.handles and (not node.draft or not node.names):
            node.drop_bytes()

    def flush(self, node: Node, owner: int) -> None:
        """One of its descriptors is being closed. Only now can a grant for one exact content be answered."""
        self.locks.owner_closed(node, owner)
        if self._outbox.is_exact and node.draft and node.draft.unsaved:
            self._versions.finish(node, may_fail=True)
