"""A disk in tmpfs that keeps a history of all that happens to it, and can be put back to what a crash would leave.

It learns what a call did by comparing its folders before and after, so no call has a model that could be wrong.
"""

import errno
import os
import shutil
import stat
import sys
import time
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import fstat, lstat
from pathlib import Path
from time import time_ns
from typing import NamedTuple

from tests.faults import model
from tests.faults.model import SECTOR, Attributes, Data, Image, Names, Sync

# Each is a file system of its own, so that syncing one never helps another.
VOLUMES = ("work", "state", "store")
_NS = 1_000_000_000
_RACY_NS = 20_000_000
_CLOCK_REALTIME_COARSE = 5
# The simulated clock runs this far ahead, so a time tells whether the kernel or the broker gave it.
_AHEAD_NS = 3650 * 86400 * _NS
_DOWNTIME_NS = 600 * _NS


class Step(NamedTuple):
    call: str
    path: str
    # The product's functions and lines that led to it, innermost first.
    site: tuple

    @property
    def is_sync(self):
        return "sync" in self.call

    def is_within(self, *functions):
        return {function for function, _ in self.site}.issuperset(functions)


def _site():
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = (f for f in frames if f.f_globals["__name__"].startswith(("broker.", "journal.", "observer.")))
    return tuple((frame.f_code.co_qualname, frame.f_lineno) for frame in ours)


@dataclass
class Fault:
    """Step `number` fails. A `lasting` fault then fails every step that needs room, until it is mended."""

    number: int
    code: int
    takes_effect: bool
    lasting: bool = False
    struck: list = field(default_factory=list)


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self.history = []
        self.steps = []
        self.fault = None
        self.boots = 0
        # Syncs for which this is true do nothing, as if the code had left them out.
        self.omits = lambda step: False
        self._recording = False
        self._ahead_ns = _AHEAD_NS
        self._seen = Image({}, {}, {})
        # Real inode -> the attributes that it stands for, and the change time that it really got.
        self._restored = {}
        # Inode -> sector -> what the page cache holds, and what the disk does, since a sync of them failed.
        self._dropped = {}
        self._synced = {}
        self._tops = {}
        for volume in VOLUMES:
            (folder / volume).mkdir()
            self._tops[volume] = lstat(folder / volume).st_ino

    def now_ns(self):
        return time_ns() + self._ahead_ns

    def disguise(self, status):
        """A restored file keeps its inode number and its times, as on a real disk."""
        was, restored_ns = self._restored.get(status.st_ino, (None, None))
        changed = was.changed_ns if status.st_ctime_ns == restored_ns else status.st_ctime_ns + self._ahead_ns
        modified = status.st_mtime_ns
        modified += self._ahead_ns if abs(modified - status.st_ctime_ns) < 86400 * _NS else 0
        fields = (status.st_mode, was.inode if was else status.st_ino, *status[2:])
        return os.stat_result(fields, {"st_mtime_ns": modified, "st_ctime_ns": changed, "st_atime_ns": modified})

    @contextmanager
    def recording(self, on=True):
        before, self._recording = self._recording, on
        try:
            yield
        finally:
            self._recording = before

    def note(self, fact):
        """Something that was reported at this moment."""
        self.look()
        self.history.append(fact)

    def perform(self, call, place, action, *, looks=True):
        """One storage step. `place` is a descriptor or a path."""
        if not self._recording:
            return action()
        step = Step(call, os.readlink(f"/proc/self/fd/{place}") if isinstance(place, int) else str(place), _site())
        fault = self.fault if self._strikes(step) else None
        self.steps.append(step)
        result = None
        with self.recording(False):
            if step.is_sync:
                self._sync(step, place, fails=bool(fault and not fault.takes_effect))
            elif not fault or (fault.takes_effect and not fault.struck):
                result = action()
                if looks:
                    self.look()
        if fault:
            fault.struck.append(step)
            if call == "open" and result is not None:
                os.close(result)
            raise OSError(fault.code, os.strerror(fault.code))
        return 0 if step.is_sync else result

    def _strikes(self, step):
        if not self.fault:
            return False
        frees_room = step.is_sync or step.call in ("unlink", "rmdir", "ftruncate", "sqlite-delete", "sqlite-truncate")
        is_full = self.fault.lasting and self.fault.struck and self.fault.code == errno.ENOSPC
        return self.fault.number == len(self.steps) or bool(is_full and not frees_room)

    def _sync(self, step, place, *, fails):
        self.look()
        inode = self.disguise(fstat(place) if isinstance(place, int) else lstat(place)).st_ino
        if self.omits(step):
            return
        if inode not in self._seen.attributes:
            # A file without a name, which may get one later.
            if step.call == "fdatasync" and not fails:
                self.history += Data(inode, Path(f"/proc/self/fd/{place}").read_bytes()), Sync(inode)
        elif not fails:
            self.history.append(Sync(self._seen.attributes[inode].volume if step.call == "syncfs" else inode))
            self._synced[inode] = self._seen.data.get(inode, b"")
        elif inode in self._seen.data:
            # Linux marks the pages clean all the same: they can be read, but no later sync writes them.
            cached, kept = self._seen.data[inode], self._synced.get(inode, b"")
            sectors = {at: (cached[at : at + SECTOR], kept[at : at + SECTOR]) for at in range(0, len(cached), SECTOR)}
            self._dropped[inode] = {at: pair for at, pair in sectors.items() if pair[0] != pair[1]}
            self.history.append(Data(inode, self._writable(inode, cached)))

    def _writable(self, inode, content):
        if not (dropped := self._dropped.get(inode)):
            return content
        result = bytearray(content)
        for at, (cached, kept) in list(dropped.items()):
            if content[at : at + SECTOR] == cached:
                result[at : at + len(cached)] = kept.ljust(len(cached), b"\0")[: len(cached)]
            else:
                del dropped[at]
        return bytes(result)

    def look(self):
        """Enter in the history what has changed."""
        old, new = self._seen, Image({}, {}, {})
        for volume in VOLUMES:
            self._visit(f"{self.folder}/{volume}", volume, new)
        self._seen = new
        self.history += [each for inode, each in new.attributes.items() if old.attributes.get(inode) != each]
        changed = (inode for inode, content in new.data.items() if old.data.get(inode, b"") != content)
        self.history += [Data(inode, self._writable(inode, new.data[inode])) for inode in changed]
        if old.slots != new.slots:
            self.history += filter(None, (_renaming(old, new, volume) for volume in VOLUMES))

    def _visit(self, path, volume, image):
        status = self.disguise(lstat(path))
        inode, mode = status.st_ino, status.st_mode
        target = os.readlink(path) if stat.S_ISLNK(mode) else ""
        found = Attributes(inode, volume, mode, status.st_mtime_ns, status.st_ctime_ns, target)
        image.attributes[inode] = found
        if stat.S_ISDIR(mode):
            for name in os.listdir(path):
                image.slots[inode, name] = self._visit(f"{path}/{name}", volume, image)
        elif stat.S_ISREG(mode):
            if found == self._seen.attributes.get(inode) and self.now_ns() - found.changed_ns > _RACY_NS:
                image.data[inode] = self._seen.data.get(inode, b"")
            else:
                with open(path, "rb", buffering=0) as file:
                    image.data[inode] = file.read()
        return inode

    def settle(self):
        """All that is there now is on the disk."""
        self.look()
        self.history += map(Sync, VOLUMES)

    def power_cut(self, history, random):
        """The machine starts again with some of what `history` had not synced."""
        image = model.after_power_cut(history, random)
        facts = [event for event in history if not isinstance(event, Attributes | Data | Names | Sync)]
        self.boots += 1
        self._restore(image, [*image.as_history(VOLUMES), *facts])

    def kill(self, history):
        """Only the process is gone: nothing is lost, and nothing more is synced."""
        self._restore(model.as_cached(history), list(history))

    def _restore(self, image, history):
        self._ahead_ns += _DOWNTIME_NS
        self._restored, self._dropped, self._synced = {}, {}, dict(image.data)
        listings, paths = {}, {}
        for (folder, name), inode in image.slots.items():
            if inode:
                listings.setdefault(folder, {})[name] = inode
        for volume, top in self._tops.items():
            shutil.rmtree(self.folder / volume)
            _make(f"{self.folder}/{volume}", top, image, listings, paths)
        for inode, path in paths.items():
            was = image.attributes[inode]
            os.utime(path, ns=(was.modified_ns,) * 2, follow_symlinks=False)
            status = lstat(path)
            self._restored[status.st_ino] = was, status.st_ctime_ns
        # The next change must get another change time, also where the kernel's clock is coarse.
        while time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) <= status.st_ctime_ns and not self._has_fine_times():
            time.sleep(0.001)
        self.history = []
        self.look()
        self.history = history

    def _has_fine_times(self):
        times = set()
        for _ in range(4):
            os.utime(self.folder)
            times.add(lstat(self.folder).st_ctime_ns)
        return len(times) == 4


def _make(path, inode, image, listings, paths):
    was = image.attributes[inode]
    if inode in paths:
        os.link(paths[inode], path, follow_symlinks=False)
    elif stat.S_ISLNK(was.mode):
        os.symlink(was.target, path)
    elif stat.S_ISDIR(was.mode):
        os.mkdir(path)
        for name, child in listings.get(inode, {}).items():
            _make(f"{path}/{name}", child, image, listings, paths)
    elif stat.S_ISREG(was.mode):
        with open(path, "wb") as file:
            file.write(image.data.get(inode, b""))
    else:
        os.mknod(path, was.mode)
    if not stat.S_ISLNK(was.mode):
        os.chmod(path, stat.S_IMODE(was.mode))
    paths[inode] = path


def _renaming(old, new, volume):
    """The names that differ in one volume, and what a file system must order them after."""
    known = old.attributes | new.attributes
    slots = {
        slot: new.slots.get(slot)
        for slot in old.slots | new.slots
        if old.slots.get(slot) != new.slots.get(slot) and known[slot[0]].volume == volume
    }
    left, came = {old.slots.get(slot) for slot in slots} - {None}, set(slots.values()) - {None}
    parents = {folder for folder, _ in slots}
    same = {*slots, *left, *came}
    if any(stat.S_ISDIR(known[inode].mode) for inode in left & came):
        same.add((volume, "a folder moved"))
    needs = same | {("made", folder) for folder in parents} | {("emptied", inode) for inode in left - came}
    gives = same | {("made", inode) for inode in came - left} | {("emptied", folder) for folder in parents}
    return Names(volume, slots, frozenset(needs), frozenset(gives)) if slots else None
