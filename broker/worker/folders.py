"""Reaching into a workspace from its directory descriptor, following no link."""

import ctypes
import errno
import hashlib
import os
import stat
import struct
from collections.abc import Sequence

from broker import git_index
from journal.entries import Entry, EntryType
from journal.libc import checked, libc, read_without_waiting
from journal.paths import spell, unspell

NOREPLACE, EXCHANGE = 1, 2
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, a FIFO that took the file's place would hang the broker.
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
OPAQUE = Entry("opaque")
# A path stopped being what it was a moment ago.
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)

_READ_BYTES = 1 << 20
_MAX_OPEN_FOLDERS = 64
_MAX_READ_AHEAD = 2000
_SPECIAL_TYPES: dict[int, EntryType] = {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}
# The C library has no wrapper for it. The number is the same on every architecture but Alpha and MIPS.
_OPENAT2 = ctypes.c_long(437)
_RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH = 0x04, 0x08
_HOW = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH)
_HOW_TO_READ = struct.pack("QQQ", READ_FLAGS | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH)
_HOW_BYTES = ctypes.c_size_t(len(_HOW))


def rename(source_folder: int, source: bytes, target_folder: int, target: bytes, flags: int) -> None:
    checked(libc.renameat2(source_folder, source, target_folder, target, flags))


def by_descriptor(fd: int) -> str:
    """For calls that take no descriptor: a path that leads to this very file."""
    return f"/proc/self/fd/{fd}"


def open_below(top: int, path: str) -> int:
    """For reading, in one call. The kernel refuses any link on the way."""
    return checked(libc.syscall(_OPENAT2, top, unspell(path), _HOW_TO_READ, _HOW_BYTES))


def _open_folder(top: int, folder: str) -> int:
    return checked(libc.syscall(_OPENAT2, top, unspell(folder), _HOW, _HOW_BYTES))


class entered:
    """A descriptor of a folder below `top`, for the length of a block. The kernel refuses any link on the way."""

    __slots__ = ("_fd", "_top")

    def __init__(self, top: int, folder: str) -> None:
        self._top = self._fd = top
        if folder:
            self._fd = _open_folder(top, folder)

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        if self._fd != self._top:
            os.close(self._fd)


def open_file(folder: int, name: bytes) -> tuple[int, os.stat_result]:
    fd = os.open(name, READ_FLAGS, dir_fd=folder)
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "not a regular file")
    return fd, status


def read_entry(folder: int, name: bytes, status: os.stat_result) -> Entry:
    """What `name` holds, where `status` is its `lstat` from just before."""
    kind, mode = stat.S_IFMT(status.st_mode), stat.S_IMODE(status.st_mode)
    if kind == stat.S_IFDIR:
        return Entry("folder", mode)
    if kind == stat.S_IFLNK:
        return Entry("link", target=spell(os.readlink(name, dir_fd=folder)))
    if kind != stat.S_IFREG:
        return Entry(_SPECIAL_TYPES.get(kind, "device"), mode)
    try:
        fd, _ = open_file(folder, name)
    except PermissionError:
        return OPAQUE
    try:
        return hash_file(fd, status)
    finally:
        os.close(fd)


def read_ahead(folder: int, names: Sequence[str]) -> None:
    """If the first of these files is not in memory, have the disk fetch them all at once and not one by one."""
    is_cold = False
    for name in names[:_MAX_READ_AHEAD] if len(names) > 2 else ():
        try:
            if not stat.S_ISREG(os.lstat(raw := unspell(name), dir_fd=folder).st_mode):
                continue
            fd = os.open(raw, READ_FLAGS, dir_fd=folder)
        except OSError:
            continue
        try:
            if not is_cold:
                read_without_waiting(fd)
                return
            os.posix_fadvise(fd, 0, _READ_BYTES, os.POSIX_FADV_WILLNEED)
        except BlockingIOError:
            is_cold = True
        except OSError:
            return
        finally:
            os.close(fd)


def staged_in_index(folder: int, name: bytes) -> bytes | None:
    try:
        fd, _ = open_file(folder, name)
    except OSError:
        return None
    with os.fdopen(fd, "rb") as file:
        return git_index.staged_digest(file.read(git_index.MAX_BYTES))


def hash_file(fd: int, status: os.stat_result) -> Entry:
    hasher, size = hashlib.sha256(), 0
    wanted = min(max(status.st_size + 1, 4096), _READ_BYTES)
    while chunk := os.read(fd, wanted):
        hasher.update(chunk)
        size += len(chunk)
        if len(chunk) < wanted and size == status.st_size:
            break
    return Entry("file", stat.S_IMODE(status.st_mode), size, hasher.hexdigest())


class OpenFolders:
    """Descriptors that one step of a commit keeps while it lasts, since its changes come in runs within a folder."""

    def __init__(self, top: int) -> None:
        self._top = top
        self._open = {"": top}
        self._writable: set[str] = set()

    def __getitem__(self, folder: str) -> int:
        if (fd := self._open.get(folder)) is None:
            fd = self._open[folder] = _open_folder(self._top, folder)
        return fd

    def is_writable(self, folder: str) -> bool:
        if folder not in self._writable and os.access(".", os.W_OK | os.X_OK, dir_fd=self[folder]):
            self._writable.add(folder)
        return folder in self._writable

    def forget(self, *, if_many: bool = False) -> None:
        """Call it whenever a folder has moved or gone, and between steps."""
        if len(self._open) > (_MAX_OPEN_FOLDERS if if_many else 1):
            for fd in self._open.values():
                if fd != self._top:
                    os.close(fd)
            self._open = {"": self._top}
        if not if_many:
            self._writable.clear()
