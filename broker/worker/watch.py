"""The watch: inotify events as prompts to look at a name.

It uses watchdog's binding without watchdog's threads. Events are read in step with the commits, which is what lets
the broker's own be told from those of others, and lets a seal know that it has seen them all.
"""

import errno
import os
import select
import struct
import time
from collections.abc import Iterator
from ctypes import get_errno

from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import WatchDescriptor, inotify_add_watch, inotify_init, inotify_rm_watch

from broker.seam import Blindness
from broker.worker.cache import Folder
from broker.worker.folders import by_descriptor
from journal import clock
from journal.paths import join, spell

_MASK = In.IN_MODIFY | In.IN_ATTRIB | In.IN_MOVE | In.IN_CREATE | In.IN_DELETE | In.IN_ONLYDIR | In.IN_EXCL_UNLINK
_EVENT = struct.Struct("iIII")
_READ_BYTES = 1 << 16
# Somebody who never stops writing must not hold up a commit for ever. The rest is read next time.
_MAX_READS = 256
# The kernel's default queue holds 16,384 events.
_STEPS_PER_COLLECT = 500


class Watch:
    def __init__(self) -> None:
        self.fd = inotify_init()
        self._failure = get_errno()
        self._works = self.fd >= 0
        if not self._works:
            self.fd = os.eventfd(0)
        os.set_blocking(self.fd, False)
        os.set_inheritable(self.fd, False)
        self._poll = select.poll()
        self._poll.register(self.fd, select.POLLIN)
        self._folders: dict[int, Folder] = {}
        self._prompts: dict[tuple[Folder, str], None] = {}
        self._blind: dict[str, Blindness] = {}
        # Staged files have no name yet, and their events carry "#" and the inode instead.
        self.staged: set[bytes] = set()
        # The watches and names that the broker is changing, and those of them that it writes to in place.
        self.own: set[tuple[int, bytes]] = set()
        self.written: set[tuple[int, bytes]] = set()
        self._steps = 0
        self._read_ns = time.time_ns()

    def close(self) -> None:
        os.close(self.fd)

    def add(self, folder: Folder, fd: int) -> None:
        if self._folders.get(folder.watch) is folder:
            return
        folder.watch = inotify_add_watch(self.fd, by_descriptor(fd).encode(), _MASK) if self._works else -1
        if folder.watch >= 0:
            self._folders[folder.watch] = folder
        elif "unwatched" not in self._blind:
            code = get_errno() if self._works else self._failure
            limit = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}.get(code)
            cause = f"raise the sysctl fs.inotify.{limit}" if limit else os.strerror(code)
            detail = f"this folder and perhaps others cannot be watched: {cause}"
            self._blind["unwatched"] = Blindness("unwatched", detail, (folder.path or ".",))

    def drop(self, folder: Folder) -> None:
        """Stop watching a folder and all below it."""
        pending = [folder]
        while pending:
            folder = pending.pop()
            # A folder that moved keeps its watch, which may belong to its new place by now.
            if self._folders.get(folder.watch) is folder:
                del self._folders[folder.watch]
                inotify_rm_watch(self.fd, WatchDescriptor(folder.watch))
            pending += [child for child in folder.children.values() if isinstance(child, Folder)]

    def clear(self) -> None:
        for watch in self._folders:
            inotify_rm_watch(self.fd, WatchDescriptor(watch))
        self._folders.clear()
        self.take_prompts()
        self.take_blindness()

    def keep_up(self) -> None:
        """Call it after each step of the broker's own, so that their events never fill the kernel's queue."""
        self._steps += 1
        if self._steps >= _STEPS_PER_COLLECT:
            self.collect()

    def end_own_changes(self) -> None:
        self.collect()
        self.own.clear()
        self.written.clear()

    def collect(self) -> None:
        """Read what is queued."""
        own, written, self._steps = self.own, self.written, 0
        read_before, self._read_ns = self._read_ns, time.time_ns()
        # A read that finds nothing raises, which costs several times as much.
        if not self._poll.poll(0):
            return
        for watch, mask, name in self._events():
            if mask & In.IN_Q_OVERFLOW:
                detail = "the kernel's queue of file events overflowed"
                self._blind.setdefault("events-lost", Blindness("events-lost", detail, since=clock.at(read_before)))
            elif mask & In.IN_IGNORED:
                self._folders.pop(watch, None)
            elif name and name not in self.staged:
                foreign = (watch, name) not in (written if mask & In.IN_MODIFY else own)
                if foreign and (folder := self._folders.get(watch)):
                    self._prompts[folder, spell(name)] = None

    def prompts(self) -> list[str]:
        """The paths to look at."""
        self.collect()
        return [join(path, name) for folder, name in self._prompts if (path := folder.path) is not None]

    def take_prompts(self) -> list[str]:
        """Nothing may be staged at this point."""
        prompts = self.prompts()
        self.staged.clear()
        self._prompts = {}
        return prompts

    @property
    def has_prompts(self) -> bool:
        return bool(self._prompts or self._blind)

    @property
    def has_overflowed(self) -> bool:
        return "events-lost" in self._blind

    def take_blindness(self) -> list[Blindness]:
        blind, self._blind = self._blind, {}
        return list(blind.values())

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        for _ in range(_MAX_READS):
            try:
                data = os.read(self.fd, _READ_BYTES)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                watch, mask, _cookie, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                yield watch, mask, data[offset - length : offset].rstrip(b"\0")
            if len(data) < _READ_BYTES // 2:
                return
