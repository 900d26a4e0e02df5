"""Changes to the view's names and attributes. Each is checked, sent to the keeper, and only then made in the view."""

import errno
import os
import stat
import time
from collections.abc import Sequence

from broker.protocol.operations import Chmod, Link, Mkdir, Operation, Remove, Rename, Special, Touch, Write, paths_of
from broker.view.files import Files
from broker.view.node import Node, fault
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.view.updates import Updates
from broker.view.versions import Versions
from broker.worker.folders import EXCHANGE, NOREPLACE
from journal.errors import Denied
from journal.paths import join, split, unspell
from journal.records import Peer

_LATEST_NS = 2**63 - 1


class Names:
    def __init__(self, nodes: Nodes, outbox: Outbox, files: Files, versions: Versions, updates: Updates) -> None:
        self._nodes, self._outbox, self._files, self._updates = nodes, outbox, files, updates
        self._versions = versions

    def _free_path(self, folder: Node, name: str) -> str:
        if name in self._nodes.children(folder):
            raise fault(errno.EEXIST)
        return join(self._nodes.path(folder), name)

    def _existing(self, folder: Node, name: str) -> tuple[Node, str]:
        node = self._nodes.children(folder).get(name)
        if node is None:
            raise fault(errno.ENOENT)
        if node.is_pinned:
            raise fault(errno.EBUSY)
        return node, join(self._nodes.path(folder), name)

    def _send(
        self, peer: Peer, *operations: Operation, wait: bool = False, basis: dict[str, str] | None = None
    ) -> None:
        for operation in operations:
            self._outbox.check(peer, operation)
        paths = (path for operation in operations for path in paths_of(operation))
        self._outbox.send(peer, list(operations), wait=wait or any(map(self._outbox.is_guarded, paths)), basis=basis)

    def _add(self, folder: Node, name: str, node: Node) -> Node:
        self._nodes.attach(folder, name, node)
        node.ctime = folder.mtime = folder.ctime = time.time_ns()
        return node

    def _take(self, folder: Node, name: str) -> Node:
        node = self._nodes.detach(folder, name)
        folder.known.pop(name, None)
        node.ctime = folder.mtime = folder.ctime = time.time_ns()
        return node

    def create(self, folder: Node, name: str, peer: Peer, flags: int, mode: int) -> tuple[Node, int, int]:
        # The kernel believed the name free, and looks it up again.
        if name in self._nodes.children(folder):
            raise fault(errno.EEXIST if flags & os.O_EXCL else errno.ESTALE)
        created = self._files.create(folder, name, peer, flags, stat.S_IMODE(mode))
        folder.mtime = folder.ctime = created[0].ctime
        return created

    def mkdir(self, folder: Node, name: str, peer: Peer, mode: int) -> Node:
        mode = mode & 0o1777 | folder.mode & stat.S_ISGID
        operation = Mkdir(self._free_path(folder, name), mode)
        # Programs use a folder, or a link, as a lock.
        self._updates.begin(peer, operation, folder, name, operation.path)
        self._send(peer, operation)
        node = self._nodes.new(stat.S_IFDIR, mode)
        node.is_loaded = True
        return self._add(folder, name, node)

    def symlink(self, folder: Node, name: str, peer: Peer, target: str) -> Node:
        path = self._free_path(folder, name)
        self._updates.begin(peer, Link(path, target), folder, name, path)
        self._send(peer, Link(path, target), wait=self._outbox.guards_link(path))
        node = self._nodes.new(stat.S_IFLNK, 0o777)
        node.target, node.size = target, len(unspell(target))
        return self._add(folder, name, node)

    def mknod(self, folder: Node, name: str, peer: Peer, mode: int) -> Node:
        kind, path = stat.S_IFMT(mode), self._free_path(folder, name)
        if kind == stat.S_IFREG:
            node, handle, _ = self.create(folder, name, peer, os.O_WRONLY, mode)
            self._files.release(self._files.handles[handle])
            return node
        if kind not in (stat.S_IFIFO, stat.S_IFSOCK):
            raise fault(errno.EPERM)
        self._send(peer, Special(path, "fifo" if kind == stat.S_IFIFO else "socket", stat.S_IMODE(mode)))
        return self._add(folder, name, self._nodes.new(kind, stat.S_IMODE(mode)))

    def link(self, node: Node, folder: Node, name: str, peer: Peer) -> Node:
        """The real tree gets a copy, and each later change is made under every name."""
        path = self._free_path(folder, name)
        self._updates.begin(peer, Write(path), folder, name, path)
        if node.kind == stat.S_IFLNK:
            self._send(peer, Link(path, node.target), wait=self._outbox.guards_link(path))
        elif node.kind == stat.S_IFREG:
            self._outbox.check(peer, Write(path), writes=True)
            content = self._versions.whole(node)
            self._outbox.check_quota(peer, Write(path), node.size, 1, node.size)
            self._versions.send_content(node, peer, [path], content, wait=self._outbox.is_guarded(path))
        else:
            self._send(peer, Special(path, "fifo" if node.kind == stat.S_IFIFO else "socket", node.mode))
        return self._add(folder, name, node)

    def _prepare_removal(self, node: Node, path: str) -> None:
        if node.is_folder and (self._nodes.children(node) or self._nodes.holds_hidden(path)):
            raise fault(errno.ENOTEMPTY)
        self._versions.finish(node)
        # Whoever has it open keeps its bytes.
        if node.handles:
            self._versions.backing.hold_bytes(node)

    def remove(self, folder: Node, name: str, peer: Peer) -> None:
        node, path = self._existing(folder, name)
        self._prepare_removal(node, path)
        # The keeper may have refused the only version that there was.
        if folder.children.get(name) is node:
            self._outbox.check(peer, operation := Remove(path))
            basis = self._updates.begin_removal(peer, operation, folder, name)
            self._outbox.send(peer, [operation], wait=self._outbox.is_guarded(path), basis=basis)
            self._nodes.forget(self._take(folder, name), 0)

    def rename(self, folder: Node, name: str, to_folder: Node, to_name: str, peer: Peer, flags: int) -> None:
        node, path = self._existing(folder, name)
        to = join(self._nodes.path(to_folder), to_name)
        if flags & ~(NOREPLACE | EXCHANGE):
            raise fault(errno.EINVAL)
        other = self._existing(to_folder, to_name)[0] if to_name in self._nodes.children(to_folder) else None
        if other and flags & NOREPLACE:
            raise fault(errno.EEXIST)
        if flags & EXCHANGE and not other:
            raise fault(errno.ENOENT)
        self._versions.finish(node)
        operations: list[Operation] = [Rename(path, to)]
        if other and flags & EXCHANGE:
            self._versions.finish(other)
            between = join(split(path)[0], f".exchange-{os.urandom(8).hex()}")
            operations = [Rename(path, between), Rename(to, path), Rename(between, to)]
        elif other:
            self._prepare_removal(other, to)
            operations[:0] = [Remove(to)] if other.is_folder else []
        moved = [node, other] if other and flags & EXCHANGE else [node]
        # Only the keeper knows all that a folder carries. Waiting also keeps every folder where the real tree has it.
        if any(each.is_folder for each in moved):
            self._versions.finish_open()
        wait = any(each.is_folder or each.kind == stat.S_IFLNK for each in moved)
        if folder.children.get(name) is not node:
            raise fault(errno.ENOENT)
        self._outbox.check(peer, operations[0])
        basis = self._updates.begin_removal(peer, Rename(path, to), folder, name)
        self._updates.begin(peer, Rename(path, to), to_folder, to_name, to)
        self._send(peer, *operations, wait=wait, basis=basis | self._updates.basis([(to_folder, to_name)], peer))
        known = node.sha256 if to_name in to_folder.known else folder.known.get(name)
        self._take(folder, name)
        if other and to_folder.children.get(to_name) is other:
            self._take(to_folder, to_name)
            if flags & EXCHANGE:
                self._add(folder, name, other)
            self._nodes.forget(other, 0)
        self._add(to_folder, to_name, node)
        if known:
            to_folder.known[to_name] = known

    def chmod(self, node: Node, peer: Peer, mode: int) -> None:
        """A version that is being written takes its new mode along, as it does a new time."""
        if node.writer and not mode & 0o6000:
            for path in self._nodes.paths(node) if mode & 0o002 else ():
                self._outbox.check_mode(peer, Chmod(path, mode))
            node.mode = mode
        elif mode != node.mode:
            if node is self._nodes.top:
                raise self._outbox.refuse(peer, Chmod(".", mode), Denied("mode", "the workspace's own mode is fixed"))
            if node.is_folder and ~mode & 0o300:
                # Files that are open in it could not be put there afterwards.
                self._versions.finish_open()
            changes = [Chmod(path, mode) for path in self._nodes.paths(node)]
            for change in changes:
                self._outbox.check_mode(peer, change, folder=node.is_folder)
            # Whether the broker can reach what follows depends on these bits, so they are never left waiting.
            self._set(node, peer, changes, wait=bool((mode ^ node.mode) & (0o700 if node.is_folder else 0o400)))
            node.mode = mode
        node.ctime = time.time_ns()

    def touch(self, node: Node, peer: Peer, mtime: int) -> None:
        mtime = max(-_LATEST_NS, min(mtime, _LATEST_NS))
        if node.writer:
            node.mtime = mtime
        elif mtime != node.mtime:
            self._set(node, peer, [Touch(path, str(mtime)) for path in self._nodes.paths(node)])
            node.mtime = mtime
        node.ctime = time.time_ns()

    def _set(self, node: Node, peer: Peer, operations: Sequence[Operation], *, wait: bool = False) -> None:
        if operations:
            self._send(peer, *operations, wait=wait)
