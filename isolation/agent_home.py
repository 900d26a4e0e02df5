"""An agent's private HOME: a copy of its state, from which only credentials and history go back."""

import fcntl
import glob
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from isolation.profiles import Profile
from journal.storage import durable

_MAX_RETURNED_BYTES = 256 << 20
# Older conversations are not copied for each run.
_HISTORY_SECONDS = 30 * 86400
_CREDENTIALS_EVERY_SECONDS = 1
_MAX_DEPTH = 8
# A folder this new may be another launcher's, which is about to lock it.
_SETTLED_SECONDS = 2

_Stamp = tuple[int, int, int]


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _lock(folder: str) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


def _remove(top: str) -> None:
    with suppress(RecursionError):
        for folder, subfolders, _ in os.walk(top):
            for path in (os.path.join(folder, name) for name in subfolders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(top, ignore_errors=True)


class AgentHome:
    def __init__(self, home: str, profile: Profile, parent: str) -> None:
        self._home = Path(home)
        self._profile = profile
        os.makedirs(parent, mode=0o700, exist_ok=True)
        # A launcher that was killed has left its copy of the credentials. Its lock went with it.
        for left in os.scandir(parent):
            with suppress(OSError):
                if left.stat().st_mtime < time.time() - _SETTLED_SECONDS:
                    os.close(_lock(left.path))
                    _remove(left.path)
        self.folder = tempfile.mkdtemp(dir=parent)
        self._lock = _lock(self.folder)
        # For each path: the host's file and the private one, as they were when they were last the same.
        self._in_step: dict[str, tuple[_Stamp, _Stamp]] = {}
        self._checked = time.monotonic()
        self.problems: list[str] = []

    def fill(self) -> None:
        for pattern in (*self._profile.copy, *self._profile.returns):
            os.makedirs(Path(self.folder, pattern.partition("*")[0] + "_").parent, exist_ok=True)
            is_history = pattern in self._profile.returns and "*" in pattern
            for path in glob.glob(pattern, root_dir=self._home, recursive=True, include_hidden=True):
                source, copy = self._home / path, Path(self.folder, path)
                if source.is_file() and not (is_history and source.stat().st_mtime < time.time() - _HISTORY_SECONDS):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    before = _stamp(source.stat())
                    shutil.copy2(source, copy)
                    self._in_step[path] = before, _stamp(copy.stat())

    def return_credentials(self) -> None:
        """A refresh token may be good for one use only, so the host gets a new one soon, and not at the end."""
        if time.monotonic() >= self._checked + _CREDENTIALS_EVERY_SECONDS:
            self._checked = time.monotonic()
            self._return([pattern for pattern in self._profile.returns if not pattern.endswith(".jsonl")])

    def close(self) -> None:
        self._return(list(self._profile.returns))
        _remove(self.folder)
        os.close(self._lock)

    def _return(self, patterns: list[str]) -> None:
        os.chmod(self.folder, 0o700)
        top = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for pattern in patterns:
                for path, fd in _matches(top, "", pattern.split("/")):
                    try:
                        self._return_file(path, fd)
                    except OSError as error:
                        self.problems.append(f"~/{path} could not go back to the host: {error.strerror}")
        finally:
            os.close(top)

    def _return_file(self, path: str, fd: int) -> None:
        status, target = os.fstat(fd), (self._home / path).resolve()
        was_host, was_private = self._in_step.get(path, (None, None))
        # An empty file is one that is being rewritten.
        if _stamp(status) == was_private or not 0 < status.st_size <= _MAX_RETURNED_BYTES:
            return
        data = os.pread(fd, status.st_size, 0)
        if (_stamp(target.stat()) if target.exists() else None) == was_host:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            durable.replace_file(target, data)
        elif path.endswith(".jsonl"):
            with target.open("ab") as history:
                history.write(data[was_private[2] if was_private else 0 :])
        else:
            self.problems.append(f"~/{path} changed on the host too, and the host's was kept")
            self._in_step[path] = (0, 0, 0), _stamp(status)
            return
        self._in_step[path] = _stamp(target.stat()), _stamp(status)


def _matches(folder: int, path: str, parts: list[str]) -> Iterator[tuple[str, int]]:
    """The regular files that a pattern names, each open for the moment. No link is followed: the agent made them."""
    part, *rest = parts
    if part == "**":
        yield from _matches(folder, path, rest or ["*"])
    for name in os.listdir(folder) if path.count("/") < _MAX_DEPTH else ():
        if not fnmatchcase(name, part):
            continue
        try:
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except OSError:
            continue
        try:
            mode = os.fstat(fd).st_mode
            if stat.S_ISDIR(mode) and (rest or part == "**"):
                yield from _matches(fd, f"{path}{name}/", parts if part == "**" else rest)
            elif stat.S_ISREG(mode) and not rest:
                yield path + name, fd
        finally:
            os.close(fd)
