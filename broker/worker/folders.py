"""Reaching into a workspace from its directory descriptor, following no link."""

import ctypes
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from journal.entries import Entry, EntryType
from journal.paths import spell, unspell

NOREPLACE, EXCHANGE = 1, 2
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPAQUE = Entry("opaque")
# A path stopped being what it was a moment ago.
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)

_READ_BYTES = 1 << 20
_SPECIAL_TYPES: dict[int, EntryType] = {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}
_libc = ctypes.CDLL(None, use_errno=True)


def rename(source_folder: int, source: bytes, target_folder: int, target: bytes, flags: int) -> None:
    if _libc.renameat2(source_folder, source, target_folder, target, flags):
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def by_descriptor(fd: int) -> str:
    """For calls that take no descriptor: a path that leads to this very file."""
    return f"/proc/self/fd/{fd}"


@contextmanager
def entered(top: int, folder: str) -> Iterator[int]:
    fd = top
    try:
        for name in unspell(folder).split(b"/") if folder else ():
            fd, parent = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            if parent != top:
                os.close(parent)
        yield fd
    finally:
        if fd != top:
            os.close(fd)


def open_file(folder: int, name: bytes) -> tuple[int, os.stat_result]:
    # Without O_NONBLOCK, a FIFO that took the file's place would hang the broker.
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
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
        hasher, size = hashlib.sha256(), 0
        while chunk := os.read(fd, min(max(status.st_size, 4096), _READ_BYTES)):
            hasher.update(chunk)
            size += len(chunk)
    finally:
        os.close(fd)
    return Entry("file", mode, size, hasher.hexdigest())
