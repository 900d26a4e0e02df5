"""The one module that syncs. Each helper is named for what it guarantees once it returns."""

import ctypes
import os
from pathlib import Path

from journal.libc import libc

_START_WRITING = 2
_COPY_BYTES = 8 << 20


class SyncFailed(OSError):
    """The kernel may have dropped the data and forgotten the error, so a second try proves nothing."""


def write_all(fd: int, data: bytes | bytearray, offset: int = 0) -> None:
    """Not durable by itself."""
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, memoryview(data)[written:], offset + written)


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Not durable either, but the next sync has less to wait for."""
    libc.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(length), _START_WRITING)


def copy_all(target: int, source: int, *, will_be_synced: bool = False) -> int:
    """To where `target` stands. Returns the size."""
    size = 0
    while sent := os.sendfile(target, source, size, _COPY_BYTES):
        if will_be_synced and sent == _COPY_BYTES:
            start_writeback(target, size, sent)
        size += sent
    return size


def sync_data(fd: int) -> None:
    try:
        os.fdatasync(fd)
    except OSError as error:
        raise SyncFailed(*error.args) from error


def sync_names(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    except OSError as error:
        raise SyncFailed(*error.args) from error
    finally:
        os.close(fd)


def sync_file_system(fd: int) -> None:
    if libc.syncfs(fd):
        code = ctypes.get_errno()
        raise SyncFailed(code, os.strerror(code))


def make_folder(folder: Path) -> None:
    """Also one that is there already may have been made just before a kill."""
    if folder.is_dir():
        # Only where we could have made it: its parent may else be unreadable, or take no sync.
        if os.access(folder.parent, os.R_OK | os.W_OK) and not folder.is_mount():
            sync_names(folder.parent)
    else:
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_names(folder.parent)


def rename(source: Path, target: Path) -> None:
    source.rename(target)
    sync_names(target.parent)


def replace_file(path: Path, data: bytes) -> None:
    """After a crash, `path` holds all of the old bytes or all of the new ones. Only its owner can read it."""
    draft = path.with_name(path.name + ".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0) as file:
        write_all(file.fileno(), data)
        sync_data(file.fileno())
    rename(draft, path)
