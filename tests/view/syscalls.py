"""`syscalls.py SEED STEPS VIEW PLAIN` makes the same random calls in two folders, and fails at the first difference."""

import ctypes
import errno
import mmap
import os
import random
import stat
import sys
import time

libc = ctypes.CDLL(None, use_errno=True)
# In the view, modes do not stop root. In the sandbox's plain folder they do, so root keeps its own rights.
OWN = 0o700 if os.geteuid() == 0 else 0
EPOCH = time.time_ns() - 10**9


def described(status):
    is_folder = stat.S_ISDIR(status.st_mode)
    # A time that was set must be exact. One that the clock gave can only be recent.
    mtime = status.st_mtime_ns if status.st_mtime_ns < EPOCH else "now"
    return oct(status.st_mode), status.st_uid, mtime, None if is_folder else (status.st_size, status.st_nlink)


class Folder:
    def __init__(self, path):
        self.top = os.open(path, os.O_RDONLY)
        self.held = {}

    def open(self, slot, path, flags, mode):
        self.close(slot)
        self.held[slot] = os.open(path, flags | os.O_NONBLOCK, mode, dir_fd=self.top)

    def close(self, slot):
        if slot in self.held:
            os.close(self.held.pop(slot))

    def on_file(self, slot, name, *arguments):
        fd = self.held.get(slot, -1)
        if fd >= 0 and stat.S_ISREG(os.fstat(fd).st_mode):
            result = getattr(os, name)(fd, *arguments)
            return described(result) if name == "fstat" else result
        return None

    def map(self, slot, data):
        if self.on_file(slot, "fstat") and (size := os.fstat(self.held[slot]).st_size):
            with mmap.mmap(self.held[slot], size) as mapped:
                mapped[: min(size, len(data))] = data[:size]
            os.utime(self.held[slot])

    def at(self, name, *arguments, **keywords):
        result = getattr(os, name)(*arguments, dir_fd=self.top, **keywords)
        return described(result) if name == "stat" else result

    def link(self, source, target):
        os.link(source, target, src_dir_fd=self.top, dst_dir_fd=self.top, follow_symlinks=False)

    def rename(self, source, target, flags):
        if libc.renameat2(self.top, source.encode(), self.top, target.encode(), flags):
            raise OSError(ctypes.get_errno(), "rename")

    def whole(self, path, data):
        self.open("whole", path, os.O_RDONLY if data is None else os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        try:
            return self.on_file("whole", *(("read", 1 << 24) if data is None else ("write", data)))
        finally:
            self.close("whole")

    def list(self, path):
        self.open("list", path, os.O_RDONLY | os.O_DIRECTORY, 0)
        return sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in os.scandir(self.held["list"]))


def choose(rng):
    def path():
        return "/".join(rng.choice("abcd") for _ in range(rng.choice([1, 1, 1, 2, 2, 3])))

    slot, offset = rng.randrange(3), rng.choice([0, 1, 100, 4095, 5000, 70_000])
    data = rng.randbytes(rng.choice([0, 1, 10, 10, 2000, 5000, 5000, 300_000]))
    extra = rng.choice(
        [0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_CREAT | os.O_APPEND]
    )
    moment = rng.randrange(10**18)
    calls = [
        (
            4,
            "open",
            slot,
            path(),
            rng.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR]) | extra,
            rng.choice([0o644, 0o644, 0o444]) | OWN,
        ),
        (1, "close", slot),
        (3, "on_file", slot, "write", data),
        (2, "on_file", slot, "pwrite", data[:5000], offset),
        (3, "on_file", slot, "pread", 9000, offset),
        (1, "on_file", slot, "ftruncate", offset),
        (2, "on_file", slot, "fstat"),
        (0.5, "on_file", slot, "fsync"),
        (0.5, "on_file", slot, "fchmod", rng.choice([0o600, 0o755, 0o444]) | OWN),
        (0.5, "map", slot, data),
        (3, "whole", path(), data),
        (4, "whole", path(), None),
        (3, "list", rng.choice([".", path()])),
        (3, "at", "mkdir", path(), 0o755),
        (2, "at", "rmdir", path()),
        (3, "at", "unlink", path()),
        (0.5, "at", "symlink", path(), path()),
        (0.5, "at", "readlink", path()),
        (0.2, "at", "mkfifo", path()),
        (2, "at", "chmod", path(), rng.choice([0o755, 0o755, 0o755, 0o700, 0o700, 0o555, 0o000]) | OWN),
        (1, "at", "utime", path(), {"ns": (moment, moment), "follow_symlinks": False}),
        (4, "at", "stat", path(), {"follow_symlinks": False}),
        (1, "link", path(), path()),
        (4, "rename", path(), path(), rng.choice([0, 0, 0, 1, 2])),
    ]
    return rng.choices(calls, [weight for weight, *_ in calls])[0][1:]


def outcome(folder, name, *arguments):
    keywords = arguments[-1] if isinstance(arguments[-1], dict) else {}
    try:
        return getattr(folder, name)(*arguments[: len(arguments) - bool(keywords)], **keywords)
    except OSError as error:
        return errno.errorcode[error.errno]


def main(seed, steps, *paths):
    rng, folders, history, succeeded = random.Random(seed), [Folder(path) for path in paths], [], 0
    for _ in range(int(steps)):
        call = choose(rng)
        in_view, in_plain = (outcome(folder, *call) for folder in folders)
        history.append(f"{[f'{len(a)} bytes' if isinstance(a, bytes) else a for a in call]} -> {in_plain!r:.100}")
        if in_view != in_plain:
            sys.exit("\n".join([*history[-40:], f"but the view gave {in_view!r:.100}"]))
        succeeded += not isinstance(in_plain, str)
        if rng.random() < 0.02:
            # Lets the view commit, and drop what it holds.
            time.sleep(0.02)
    print(succeeded)


main(*sys.argv[1:])
