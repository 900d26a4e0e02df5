"""Runs this process on a simulated disk: its storage calls, its clock and its boot id."""

import ctypes
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

from structlog.testing import capture_logs

from broker.keeper import home, recovery
from broker.worker import folders
from journal import clock
from journal.storage import durable
from tests.faults.disk import Disk
from tests.faults.sqlite_vfs import sqlite_on

# Each takes the file that it changes as its first argument.
_CHANGING = (
    "pwrite", "sendfile", "ftruncate", "posix_fallocate", "fchmod", "fchown", "chmod", "utime", "fsync", "fdatasync",
    "link", "symlink", "mknod", "mkdir", "rmdir", "unlink", "rename", "replace",
)  # fmt: skip
_build_digest = cache(home.build_digest)


@contextmanager
def machine():
    """Yields the disk. tmpfs never reuses an inode number, and the disk knows files by theirs."""
    with ExitStack() as stack:
        disk = Disk(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="observer-disk-", dir="/dev/shm"))))
        replacements = [
            *((os, name, _as_step(disk, name, getattr(os, name))) for name in _CHANGING),
            *((os, name, _disguised(disk, getattr(os, name))) for name in ("stat", "fstat", "lstat")),
            (os, "open", _opening(disk, os.open)),
            (Path, "write_bytes", _as_step(disk, "write_bytes", Path.write_bytes)),
            (durable.libc, "syncfs", _as_c_step(disk, "syncfs", durable.libc.syncfs)),
            (folders.libc, "renameat2", _as_c_step(disk, "renameat2", folders.libc.renameat2)),
            (time, "time_ns", disk.now_ns),
            (clock, "now", lambda: clock.at(disk.now_ns())),
            (recovery, "_boot", lambda: b"%036d\n" % disk.boots),
            (home, "build_digest", _build_digest),
        ]
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        stack.enter_context(sqlite_on(disk))
        stack.enter_context(capture_logs())
        yield disk


def _as_step(disk, call, real):
    return lambda place, *rest, **options: disk.perform(call, place, lambda: real(place, *rest, **options))


def _as_c_step(disk, call, real):
    def stepping(*arguments):
        try:
            return disk.perform(call, arguments[0], lambda: real(*arguments))
        except OSError as error:
            ctypes.set_errno(error.errno)
            return -1

    return stepping


def _opening(disk, real):
    stepping = _as_step(disk, "open", real)

    def opening(path, flags, *rest, **options):
        makes = flags & (os.O_CREAT | os.O_TRUNC) or flags & os.O_TMPFILE == os.O_TMPFILE
        return (stepping if makes else real)(path, flags, *rest, **options)

    return opening


def _disguised(disk, real):
    return lambda *arguments, **options: disk.disguise(real(*arguments, **options))
