"""From the kernel's requests to the view's operations, and from their results to replies."""

import errno
import fcntl
import os
import stat
import time
from bisect import bisect_right
from collections.abc import Callable

from broker.view import wire
from broker.view.callers import Callers
from broker.view.files import Files
from broker.view.kernel import Kernel
from broker.view.names import Names
from broker.view.node import Later, Node, fault
from broker.view.nodes import Nodes
from broker.view.versions import Versions
from broker.view.wire import Opcode
from journal.paths import MAX_NAME_BYTES, spell, unspell
from journal.records import Peer

# Takes the node, the request's id, the caller's thread and the body. None means that there is no reply, or not yet.
Handler = Callable[[Node, int, int, bytes], bytes | None]

# The kernel keeps names, attributes and pages until it is told to drop them.
_CACHE_SECONDS = 86400 * 365
_FEATURES = (
    wire.FUSE_ASYNC_READ
    | wire.FUSE_POSIX_LOCKS
    | wire.FUSE_ATOMIC_O_TRUNC
    | wire.FUSE_BIG_WRITES
    | wire.FUSE_FLOCK_LOCKS
    | wire.FUSE_DO_READDIRPLUS
    | wire.FUSE_PARALLEL_DIROPS
    | wire.FUSE_HANDLE_KILLPRIV
    | wire.FUSE_MAX_PAGES
    | wire.FUSE_CACHE_SYMLINKS
    | wire.FUSE_INIT_EXT
)
_BLOCK_BYTES = 1 << 16
_MAX_BACKGROUND = 4096
_NS = 1_000_000_000
_FIRST_OFFSET = 3


def _name(raw: bytes) -> str:
    if len(raw) > MAX_NAME_BYTES:
        raise fault(errno.ENAMETOOLONG)
    return spell(raw)


def _not_needed(*_: object) -> bytes:
    """The kernel then stops asking, and lets every such call succeed."""
    raise fault(errno.ENOSYS)


class Lookups:
    """All that is answered before the run's interval is open: enough for the sandbox to be built."""

    def __init__(self, nodes: Nodes, owner: Peer) -> None:
        self.nodes = nodes
        self._uid, self._gid = owner.uid, owner.gid
        self.cache_seconds = 0
        self.maps_uncached_files = False
        self.handlers: dict[int, Handler] = {
            Opcode.INIT: self._init,
            Opcode.LOOKUP: self._lookup,
            Opcode.GETATTR: self.getattr,
            Opcode.FORGET: self._forget,
            Opcode.BATCH_FORGET: self._batch_forget,
            Opcode.DESTROY: lambda *_: b"",
            Opcode.OPENDIR: _not_needed,
            Opcode.ACCESS: _not_needed,
        }

    def _init(self, _node: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        _, minor, readahead, offered, more_offered = wire.INIT_IN.unpack_from(body.ljust(wire.INIT_IN.size))
        limits = (_MAX_BACKGROUND, _MAX_BACKGROUND, wire.MAX_WRITE, 1, wire.MAX_WRITE // 4096)
        more = more_offered & wire.FLAGS2_DIRECT_IO_ALLOW_MMAP if offered & wire.FUSE_INIT_EXT else 0
        self.maps_uncached_files = bool(more)
        return wire.INIT_OUT.pack(wire.MAJOR, min(minor, wire.MINOR), readahead, offered & _FEATURES, *limits, more)

    def _attributes(self, node: Node) -> tuple[int, ...]:
        atime, mtime, ctime, links, size = node.atime, node.mtime, node.ctime, len(node.names), node.size
        if node.kind == stat.S_IFDIR:
            # As on btrfs, one link says that the number of subfolders is not known from it.
            links, size = 1 if links or node is self.nodes.top else 0, 4096
        return (
            node.inode, size, (size + 4095) // 4096 * 8,
            atime // _NS, mtime // _NS, ctime // _NS, atime % _NS, mtime % _NS, ctime % _NS,
            node.kind | node.mode, links, self._uid, self._gid, _BLOCK_BYTES,
        )  # fmt: skip

    def entry(self, node: Node) -> bytes:
        node.lookups += 1
        return wire.ENTRY_OUT.pack(node.id, self.cache_seconds, self.cache_seconds, *self._attributes(node))

    def _lookup(self, folder: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        node = self.nodes.children(folder).get(_name(body[:-1]))
        return self.entry(node) if node else wire.ENTRY_OUT.pack(0, self.cache_seconds, *[0] * 15)

    def getattr(self, node: Node, *_: object) -> bytes:
        return wire.ATTR_OUT.pack(self.cache_seconds, *self._attributes(node))

    def _forget(self, node: Node, _unique: int, _thread: int, body: bytes) -> None:
        self.nodes.forget(node, *wire.FORGET_IN.unpack(body))

    def _batch_forget(self, _node: Node, _unique: int, _thread: int, body: bytes) -> None:
        for number, lookups in wire.FORGET_ONE.iter_unpack(body[wire.BATCH_FORGET_IN.size :]):
            if node := self.nodes.by_id.get(number):
                self.nodes.forget(node, lookups)


class Operations:
    """What is missing from the table gets ENOSYS, and the kernel then stops asking."""

    def __init__(
        self,
        lookups: Lookups,
        files: Files,
        versions: Versions,
        names: Names,
        kernel: Kernel,
        owner: Peer,
        space: Callable[[], os.statvfs_result],
    ) -> None:
        self._lookups, self._nodes, self._files, self._names = lookups, lookups.nodes, files, names
        self._versions, self._kernel, self._space = versions, kernel, space
        self._identify = Callers(owner).identify
        # The requests that wait for a lock or for another run, by their ids.
        self.waiting: dict[int, bytes] = {}
        lookups.cache_seconds = _CACHE_SECONDS
        self.handlers: dict[int, Handler] = lookups.handlers | {
            Opcode.SETATTR: self._setattr,
            Opcode.READLINK: lambda node, *_: unspell(node.target),
            Opcode.SYMLINK: self._symlink,
            Opcode.MKNOD: self._mknod,
            Opcode.MKDIR: self._mkdir,
            Opcode.UNLINK: self._remove,
            Opcode.RMDIR: self._remove,
            Opcode.RENAME: self._rename,
            Opcode.RENAME2: self._rename2,
            Opcode.LINK: self._link,
            Opcode.OPEN: self._open,
            Opcode.CREATE: self._create,
            Opcode.READ: self._read,
            Opcode.WRITE: self._write,
            Opcode.FALLOCATE: self._fallocate,
            Opcode.FLUSH: self._flush,
            Opcode.RELEASE: self._release,
            Opcode.FSYNC: self._fsync,
            Opcode.FSYNCDIR: self._fsync,
            Opcode.READDIRPLUS: self._readdirplus,
            Opcode.STATFS: self._statfs,
            Opcode.GETLK: self._getlk,
            Opcode.SETLK: self._setlk,
            Opcode.SETLKW: self._setlkw,
            Opcode.INTERRUPT: self._interrupt,
            Opcode.IOCTL: self._ioctl,
        }

    def _setattr(self, node: Node, _unique: int, thread: int, body: bytes) -> bytes:
        valid, _, size, atime, mtime, atime_ns, mtime_ns, mode = wire.SETATTR_IN.unpack(body)
        # A mode or a time for a file that is being written becomes part of its writer's version.
        peer = node.writer if node.writer and not valid & wire.FATTR_SIZE else self._identify(thread)
        now = time.time_ns()
        if valid & wire.FATTR_MODE:
            self._names.chmod(node, peer, stat.S_IMODE(mode))
        if valid & wire.FATTR_SIZE:
            self._files.resize(node, peer, size)
        elif valid & wire.FATTR_MTIME:
            self._names.touch(node, peer, now if valid & wire.FATTR_MTIME_NOW else mtime * _NS + mtime_ns)
        if valid & wire.FATTR_ATIME:
            node.atime = now if valid & wire.FATTR_ATIME_NOW else atime * _NS + atime_ns
        return self._lookups.getattr(node)

    def _symlink(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        name, target, _ = body.split(b"\0")
        return self._lookups.entry(self._names.symlink(folder, _name(name), self._identify(thread), spell(target)))

    def _mknod(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        (mode,), name = wire.MKNOD_IN.unpack_from(body), _name(body[wire.MKNOD_IN.size : -1])
        return self._lookups.entry(self._names.mknod(folder, name, self._identify(thread), mode))

    def _mkdir(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        (mode,), name = wire.MKDIR_IN.unpack_from(body), _name(body[wire.MKDIR_IN.size : -1])
        return self._lookups.entry(self._names.mkdir(folder, name, self._identify(thread), mode))

    def _remove(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        self._names.remove(folder, _name(body[:-1]), self._identify(thread))
        return b""

    def _rename(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        (to_folder,) = wire.RENAME_IN.unpack_from(body)
        return self._move(folder, thread, to_folder, 0, body[wire.RENAME_IN.size :])

    def _rename2(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        to_folder, flags = wire.RENAME2_IN.unpack_from(body)
        return self._move(folder, thread, to_folder, flags, body[wire.RENAME2_IN.size :])

    def _move(self, folder: Node, thread: int, to_folder: int, flags: int, names: bytes) -> bytes:
        name, to_name = map(_name, names.split(b"\0")[:2])
        self._names.rename(folder, name, self._nodes.by_id[to_folder], to_name, self._identify(thread), flags)
        return b""

    def _link(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        (number,), name = wire.LINK_IN.unpack_from(body), _name(body[wire.LINK_IN.size : -1])
        return self._lookups.entry(self._names.link(self._nodes.by_id[number], folder, name, self._identify(thread)))

    def _open(self, node: Node, _unique: int, thread: int, body: bytes) -> bytes:
        return wire.OPEN_OUT.pack(*self._files.open(node, self._identify(thread), *wire.OPEN_IN.unpack(body)))

    def _create(self, folder: Node, _unique: int, thread: int, body: bytes) -> bytes:
        (flags, mode), name = wire.CREATE_IN.unpack_from(body), _name(body[wire.CREATE_IN.size : -1])
        node, handle, options = self._names.create(folder, name, self._identify(thread), flags, mode)
        if flags & os.O_EXCL:
            # No shell's redirection, so its maker is still the same program when it writes.
            self._files.handles[handle].last_thread = thread
        return self._lookups.entry(node) + wire.OPEN_OUT.pack(handle, options)

    def _read(self, _node: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        handle, offset, size = wire.READ_IN.unpack(body)
        return self._files.read(self._files.handles[handle], offset, size)

    def _write(self, _node: Node, _unique: int, thread: int, body: bytes) -> bytes:
        number, offset, size, write_flags, flags = wire.WRITE_IN.unpack_from(body)
        handle, from_mapping = self._files.handles[number], write_flags & wire.FUSE_WRITE_CACHE
        if handle.last_thread != thread and not from_mapping:
            handle.last_thread, handle.peer = thread, self._identify(thread)
        appending = bool(flags & os.O_APPEND and not from_mapping)
        self._files.write(handle, offset, body[wire.WRITE_IN.size :], appending=appending, may_fail=not from_mapping)
        return wire.WRITE_OUT.pack(size)

    def _fallocate(self, node: Node, _unique: int, thread: int, body: bytes) -> bytes:
        _, offset, length, mode = wire.FALLOCATE_IN.unpack(body)
        if mode:
            raise fault(errno.EOPNOTSUPP)
        if offset + length > node.size:
            self._files.resize(node, self._identify(thread), offset + length)
        return b""

    def _flush(self, node: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        self._files.flush(node, *wire.FLUSH_IN.unpack(body))
        return b""

    def _release(self, _node: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        self._files.release(self._files.handles[wire.RELEASE_IN.unpack(body)[0]])
        return b""

    def _fsync(self, node: Node, *_: object) -> bytes:
        self._versions.sync(node)
        return b""

    def _readdirplus(self, folder: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        """A name's offset is its hash, so a reader never skips or repeats one, whatever changes meanwhile."""
        _, offset, room = wire.READ_IN.unpack(body)
        children = self._nodes.children(folder)
        if not offset or folder.order is None:
            folder.order = [
                (1, "."),
                (2, ".."),
                *sorted((hash(name) % 2**62 + _FIRST_OFFSET, name) for name in children),
            ]
        parts, order = [], folder.order
        for index in range(bisect_right(order, offset, key=lambda item: item[0]), len(order)):
            position, name = order[index]
            is_dot = position < _FIRST_OFFSET
            node = (folder.names[0][0] if position == 2 and folder.names else folder) if is_dot else children.get(name)
            if node is None:
                continue
            raw = unspell(name)
            dirent = wire.DIRENT.pack(node.inode, position, len(raw), node.kind >> 12) + raw + bytes(-len(raw) % 8)
            room -= wire.ENTRY_OUT.size + len(dirent)
            if room < 0:
                break
            parts += [bytes(wire.ENTRY_OUT.size) if is_dot else self._lookups.entry(node), dirent]
        if not parts:
            folder.order = None
        return b"".join(parts)

    def _statfs(self, *_: object) -> bytes:
        space = self._space()
        counts = (space.f_blocks, space.f_bfree, space.f_bavail, space.f_files, space.f_ffree)
        return wire.STATFS_OUT.pack(*counts, space.f_bsize, MAX_NAME_BYTES, space.f_frsize)

    def _ioctl(self, *_: object) -> bytes:
        raise fault(errno.ENOTTY)

    def _getlk(self, node: Node, _unique: int, _thread: int, body: bytes) -> bytes:
        return wire.LK_OUT.pack(*self._files.locks.test(node, *wire.LK_IN.unpack(body)[:-1]))

    def _setlk(self, node: Node, unique: int, _thread: int, body: bytes) -> bytes | None:
        handle, owner, start, end, kind, flags = wire.LK_IN.unpack(body)
        if flags & wire.FUSE_LK_FLOCK:
            self._files.locks.flock(node, handle, kind)
        else:
            self._files.locks.set(node, handle, owner, start, end, kind)
        if kind == fcntl.F_UNLCK or self._kernel.has_dropped_all:
            return b""
        # A request for a lock holds nothing that a notice needs.
        self._kernel.once_dropped(lambda: self._kernel.reply(unique))
        return None

    def _setlkw(self, node: Node, unique: int, thread: int, body: bytes) -> bytes | None:
        try:
            return self._setlk(node, unique, thread, body)
        except BlockingIOError:
            raise Later from None

    def _interrupt(self, _node: Node, _unique: int, _thread: int, body: bytes) -> None:
        # Every other request is answered before the next is read.
        (unique,) = wire.INTERRUPT_IN.unpack(body)
        if self.waiting.pop(unique, None):
            self._kernel.reply(unique, error=errno.EINTR)
