"""The view's inodes. They mirror the recorded tree, with the run's own changes on top before those are committed."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from itertools import count

from broker.view import wire
from broker.view.kernel import Kernel
from broker.view.node import Node, fault
from broker.view.rewrites import Rewrites
from broker.worker.cache import Folder, Seen
from broker.worker.local import LocalWorker
from journal.paths import below, join, split, unspell
from journal.rules import Globs

_KINDS = {"file": stat.S_IFREG, "link": stat.S_IFLNK, "fifo": stat.S_IFIFO, "socket": stat.S_IFSOCK}
# Inode numbers for files that the real tree does not have yet.
_OWN_INODES = 1 << 46


class Nodes:
    """Until `activate`, it holds only the folders that the sandbox needs as mount points."""

    def __init__(self, kernel: Kernel, mount_points: list[str]) -> None:
        self._kernel = kernel
        self._numbers = count(wire.ROOT_ID)
        self._inodes: set[int] = set()
        self._renames = 0
        self._known_in_lost_folders: dict[str, dict[str, str]] = {}
        # Files that somebody else changed while they were being written here.
        self.overdue: set[Node] = set()
        self.rewrites = Rewrites(kernel)
        self.by_id: dict[int, Node] = {}
        self.top = self.new(stat.S_IFDIR, 0o755)
        self.top.is_loaded = True
        for path in mount_points:
            folder = self.top
            for name in path.split("/"):
                if name not in folder.children:
                    self.attach(folder, name, self.new(stat.S_IFDIR, 0o755))
                folder = folder.children[name]
                folder.is_pinned = folder.is_loaded = True
        self._mount_points = set(mount_points)

    def activate(self, worker: LocalWorker, prefix: str, hidden: Globs) -> None:
        self._worker, self._prefix, self._hidden = worker, prefix, hidden
        for node in list(self.by_id.values()):
            if (path := self.path(node)) not in self._mount_points:
                node.is_loaded = False
                self._take_folder(node, path)

    def new(self, kind: int, mode: int, inode: int = 0) -> Node:
        """The real inode number keeps git's index valid on both sides. Two nodes never share one."""
        number = next(self._numbers)
        if not inode or inode in self._inodes:
            inode = _OWN_INODES + number
        self._inodes.add(inode)
        node = self.by_id[number] = Node(number, inode, kind, mode, time.time_ns())
        return node

    def forget(self, node: Node, lookups: int) -> None:
        node.lookups -= lookups
        if node.lookups <= 0 and not node.names and node is not self.top:
            self.by_id.pop(node.id, None)
            self._inodes.discard(node.inode)

    def clear(self) -> None:
        """A folder and its children refer to each other, and would else wait for Python's rare full collection."""
        for node in self.by_id.values():
            node.children.clear()
            node.known.clear()
        self.by_id.clear()
        self._inodes.clear()

    def attach(self, folder: Node, name: str, node: Node) -> None:
        folder.children[name] = node
        node.names.append((folder, name))
        node.former, node.former_sha256 = (), None

    def detach(self, folder: Node, name: str) -> Node:
        node = folder.children.pop(name)
        node.names.remove((folder, name))
        if node.is_folder:
            self._renames += 1
        return node

    def path(self, node: Node) -> str:
        """A file with several names gives its first."""
        if node is self.top:
            return ""
        if node.known_path and node.known_path[0] == self._renames:
            return node.known_path[1]
        if not node.names:
            raise fault(errno.ENOENT)
        folder, name = node.names[0]
        path = join(self.path(folder), name)
        if node.is_folder:
            node.known_path = self._renames, path
        return path

    def paths(self, node: Node) -> list[str]:
        """Without the names in folders that are gone."""
        paths = []
        for folder, name in node.names:
            try:
                paths.append(join(self.path(folder), name))
            except FileNotFoundError:
                continue
        return paths

    def real(self, path: str) -> str:
        return join(self._prefix, path)

    def children(self, folder: Node) -> dict[str, Node]:
        if not folder.is_loaded:
            path = self.path(folder)
            with self._worker.turn():
                if isinstance(self._worker.cached(self.real(path)), Seen):
                    raise fault(errno.EACCES)
                for name, cached in self._cached_children(path):
                    if name not in folder.children:
                        self.attach(folder, name, self._from_cache(cached, join(path, name)))
            folder.is_loaded = True
        return folder.children

    def _cached_children(self, path: str) -> Iterator[tuple[str, Seen | Folder]]:
        cached = self._worker.cached(self.real(path))
        children = cached.children.items() if isinstance(cached, Folder) else ()
        return ((name, child) for name, child in children if not self._hidden.match(join(path, name)))

    def holds_hidden(self, path: str) -> bool:
        cached = self._worker.cached(self.real(path))
        return isinstance(cached, Folder) and any(
            self._hidden.match(join(path, name)) for name in list(cached.children)
        )

    def _from_cache(self, cached: Seen | Folder, path: str) -> Node:
        if isinstance(cached, Folder):
            node = self.new(stat.S_IFDIR, cached.mode, cached.inode)
            node.known = self._known_in_lost_folders.pop(path, node.known)
            self._take_folder(node, path)
        else:
            node = self.new(_kind_of(cached), 0, cached.stamp[0])
            _take_file(node, cached)
        return node

    def _take_folder(self, node: Node, path: str) -> None:
        parent, name = split(self.real(path))
        try:
            with self._worker.enter(parent) as fd:
                status = os.stat(unspell(name or "."), dir_fd=fd, follow_symlinks=False)
                foreign = status.st_uid != os.geteuid() and not os.access(unspell(name or "."), os.W_OK, dir_fd=fd)
        except OSError:
            return
        # Everything appears as the user's own, so the mode must say what the user cannot change.
        node.mode = stat.S_IMODE(status.st_mode) & (~0o222 if foreign else ~0)
        node.atime = node.mtime = status.st_mtime_ns
        node.ctime = status.st_ctime_ns

    def find(self, path: str) -> Node | None:
        """Only among the nodes that exist already."""
        node = self.top
        for name in path.split("/") if path else ():
            if (child := node.children.get(name)) is None:
                return None
            node = child
        return node

    def suspect(self, path: str) -> None:
        """Make the kernel ask again about a path, before it is known what became of it."""
        parent, name = split(path)
        if (folder := self.find(parent)) and folder.is_loaded:
            if node := folder.children.get(name):
                self._kernel.drop_attributes(node.id)
            # A folder that loses its name in the kernel is lost to whoever stands in it.
            if not node or not node.is_folder:
                self._kernel.drop_name(folder.id, name)
            self._kernel.drop_pages(folder.id)

    def refresh(self, parent: str, only: str | None) -> None:
        """Take over what the recorded tree holds for one name in a folder, or for all. Nothing may be waiting."""
        folder = self.find(parent)
        if not folder or not folder.is_loaded or parent in self._mount_points:
            return
        names = [only] if only else list(folder.children.keys() | dict(self._cached_children(parent)))
        if [name for name in names if self._refresh_name(folder, name, join(parent, name))]:
            self._take_folder(folder, parent)
            self._kernel.drop_pages(folder.id)

    def _refresh_name(self, folder: Node, name: str, path: str) -> bool:
        """Whether the folder's listing changed."""
        node = folder.children.get(name)
        cached = None if self._hidden.match(path) else self._worker.cached(self.real(path))
        if node and path in self._mount_points:
            return False
        if node and node.writer and not _was_taken_away(node, cached):
            self.overdue.add(node)
            return False
        if node and node.is_folder and (isinstance(cached, Folder) or node.is_pinned):
            self._take_folder(node, path)
            self._kernel.drop_attributes(node.id)
            self.refresh(path, None)
            return False
        if node and isinstance(cached, Seen) and self._is_same_file(node, cached):
            self.take_version(node, cached)
            return False
        if node:
            self._kernel.drop_attributes(self.detach(folder, name).id)
            self._set_aside(node, folder, name)
            self.forget(node, 0)
        if cached:
            self.attach(folder, name, self._from_cache(cached, path))
        self._kernel.drop_name(folder.id, name)
        return bool(node or cached)

    def _set_aside(self, node: Node, folder: Node, name: str) -> None:
        """Somebody else has taken it away. What the run has read there still counts, should a folder come back."""
        node.former, node.former_sha256 = ((folder, name),), node.sha256
        pending = [(join(self.path(folder), name), node)] if node.is_folder else []
        for path, gone in pending:
            if gone.known:
                self._known_in_lost_folders[path] = gone.known
            pending += ((join(path, inner), child) for inner, child in gone.children.items() if child.is_folder)

    def take_version(self, node: Node, cached: Seen) -> None:
        if node.sha256 != cached.entry.sha256:
            self.rewrites.note(node, cached.stamp[1])
            if not self._catch_up(node, cached):
                node.drop_bytes()
            node.stale_pages = True
            self._kernel.drop_pages(node.id)
        _take_file(node, cached)
        self._kernel.drop_attributes(node.id)

    def _catch_up(self, node: Node, cached: Seen) -> bool:
        """Else a log that two runs write would be copied again for each of the other's lines."""
        if not node.draft or node.writer or not node.names or not cached.entry.sha256:
            return False
        try:
            fd = self._worker.open_unchecked(self.real(self.path(node)))
            if node.backing >= 0:
                os.close(node.backing)
            node.backing = fd
            return node.draft.catch_up(fd, cached.entry.size, cached.entry.sha256)
        except OSError:
            return False

    def _is_same_file(self, node: Node, cached: Seen) -> bool:
        if node.kind != _kind_of(cached) or node.target != cached.entry.target:
            return False
        if node.sha256 == cached.entry.sha256 and not node.writer:
            return True
        return len(node.names) == 1 and not _was_taken_away(node, cached)

    def adopt(self, node: Node, real: str) -> bool:
        """Put `node` where its real file has been moved to, if the view shows that place."""
        path = below(self._prefix, real)
        if not path or self._hidden.match(path):
            return False
        parent, name = split(path)
        folder = self.top
        for step in parent.split("/") if parent else ():
            if (child := self.children(folder).get(step)) is None:
                return False
            folder = child
        if name in self.children(folder):
            self._set_aside(other := self.detach(folder, name), folder, name)
            self.forget(other, 0)
        for old_folder, old_name in list(node.names):
            self.detach(old_folder, old_name)
        self.attach(folder, name, node)
        self._kernel.drop_name(folder.id, name)
        return True


def _was_taken_away(node: Node, cached: Seen | Folder | None) -> bool:
    """Whether the real file that `node` has open no longer stands at its path. Its holders then keep it."""
    if node.backing < 0 or not node.handles:
        return False
    status = os.fstat(node.backing)
    if isinstance(cached, Seen) and status.st_ino == cached.stamp[0]:
        return False
    # Another run's write replaces the real file where a plain folder's would not, so appends go on in the new one.
    return not (isinstance(cached, Seen) and not status.st_nlink and 0 < node.appenders == node.writers)


def _kind_of(cached: Seen) -> int:
    # What the broker cannot look into appears as something that nobody can open.
    return _KINDS.get(cached.entry.type) or (stat.S_IFDIR if stat.S_ISDIR(cached.stamp[4]) else stat.S_IFREG)


def _take_file(node: Node, cached: Seen) -> None:
    entry = cached.entry
    _, node.ctime, node.mtime, _, _ = cached.stamp
    node.atime, node.sha256, node.target = node.mtime, entry.sha256, entry.target
    node.mode = 0o777 if entry.type == "link" else entry.mode if entry.type in _KINDS else 0
    node.size = len(unspell(entry.target)) or entry.size
