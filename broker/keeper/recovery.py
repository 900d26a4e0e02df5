"""Bringing the real tree up to the journal after a crash.

After a kill, at most the last commit is unapplied. After a power cut, anything since the last snapshot may be missing
or torn. And in both cases a person may have gone on working before the broker came back.
"""

import mmap
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from broker.keeper.pending import Pending
from broker.keeper.real_tree import RealTree
from broker.seam import Sighting
from journal import clock
from journal.entries import Change, Entry, is_folder, op_between
from journal.errors import Denied
from journal.paths import below, join, split
from journal.records import Gap, Request
from journal.storage.durable import SyncFailed

# The broker had applied all that it ever would this long after its last record.
_APPLY_NS, _APPLY_NS_PER_CHANGE = 2_000_000_000, 1_000_000


@cache
def _boot() -> bytes:
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()


class AppliedMark:
    """How far the journal has been applied. It is never synced: it counts only while the page cache has survived."""

    def __init__(self, path: Path) -> None:
        size = 8 + len(_boot())
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, size)
            # A write would have the file system log a new modification time after each commit.
            self._bytes = mmap.mmap(file.fileno(), size)

    def close(self) -> None:
        self._bytes.close()

    def set(self, position: int) -> None:
        self._bytes[:] = position.to_bytes(8) + _boot()

    def get(self) -> int:
        return int.from_bytes(self._bytes[:8]) if self._bytes[8:] == _boot() else 0


def replay(real: RealTree, applied: int) -> None:
    """Apply what the records from position `applied` on accepted. The caller rescans afterwards."""
    records = [record for at, record in real.journal.tail if at >= applied and isinstance(record.event, Request)]
    changes = [change for record in records for change in record.changes]
    recorded = {entry for change in changes for entry in (change.before, change.after)}

    unknown = []
    for aside in real.worker.leftovers():
        found = real.worker.sight(aside.name)
        if found and found.entry in recorded and not is_folder(found.entry):
            real.worker.discard(aside)
        else:
            unknown.append(aside)
    real.rescue(unknown)

    if changes:
        session = _Replay(real, records[-1].time, recorded, changes)
        session.redo(changes)
        session.mend()
        if restored := tuple(session.restored):
            real.gap(Gap("crash", paths=restored[:1000], detail="recovery brought these paths up to the journal"))


class _Replay:
    def __init__(self, real: RealTree, last_time: str, recorded: set[Entry | None], changes: Sequence[Change]) -> None:
        self._real = real
        self._last_time = last_time
        self._last_ns = clock.nanoseconds(last_time)
        self._crash_ns = self._last_ns + _APPLY_NS + _APPLY_NS_PER_CHANGE * len(changes)
        self._recorded = recorded
        self._mtimes = {change.after: change.mtime for change in changes if change.mtime}
        self._given_times = {int(change.mtime) for change in changes if change.mtime}
        self._patched = {change.path for change in changes if change.patched is not None}
        # Judged before anything is changed, since recovery moves the same clocks.
        places = _places(changes)
        self._theirs = {path for path in places if self._is_later_work(path)}
        self._places = places - self._theirs
        self.restored: dict[str, None] = {}

    def _sight(self, path: str) -> Sighting | None:
        try:
            return self._real.worker.sight(path)
        except PermissionError:
            return Sighting(Entry("opaque"), 0, 0, 0)

    def _is_later_work(self, path: str) -> bool:
        """Whether a person has changed the path since the crash. For a missing one, its folder's time must tell."""
        found, place = self._sight(path), path
        # The broker gives each file a recorded time, unless the crash came in the middle of a patch.
        is_stamped = found and found.entry.type == "file" and path not in self._patched
        if found and is_stamped and found.modified_ns > self._last_ns and found.modified_ns not in self._given_times:
            return True
        while found is None and place:
            found = self._sight(place := split(place)[0])
        return found is not None and found.changed_ns > self._crash_ns

    def _holds(self, path: str, entry: Entry | None) -> bool:
        found = self._sight(path)
        return (found.entry if found else None) == entry

    def redo(self, changes: Sequence[Change]) -> None:
        """Go through the changes in order, doing each that finds what it expects.

        This moves what only a rename can bring back. It may also redo a change that a later one had undone, which
        `mend` puts right.
        """
        made: set[int] = set()
        for change in changes:
            # `mend` writes a patched file's last version in one step.
            if change.patched is not None or self._theirs.intersection(change.paths):
                continue
            if not self._holds(change.destination, change.before):
                continue
            if change.op == "rename":
                source = self._sight(change.path)
                if not source or source.entry != change.after:
                    continue
                if change.inode and change.inode != str(source.inode) and source.inode not in made:
                    continue
            self._apply(change)
            if change.op == "mkdir" and (folder := self._sight(change.path)):
                made.add(folder.inode)

    def mend(self) -> None:
        """Make each place hold what the journal ends with: removals from the inside out, then the rest."""
        tree, places = self._real.journal.tree, self._places
        gone = sorted((path for path in places if tree.entry(path) is None), reverse=True)
        for path in (*gone, *sorted(places.difference(gone))):
            found, wanted = self._sight(path), tree.entry(path)
            held = found.entry if found else None
            if held == wanted or (held and held.type == "opaque"):
                continue
            op = op_between(held, wanted)
            unstored = op == "write" and wanted and not self._real.journal.has_content(wanted.sha256 or "")
            if unstored or (wanted and wanted.type in ("device", "opaque")):
                continue
            if held and wanted and is_folder(held) != is_folder(wanted):
                done = self._apply(Change("remove", path, held))
                self._apply(Change(op_between(None, wanted), path, None, wanted))
            else:
                done = self._apply(Change(op, path, held, wanted, mtime=self._mtimes.get(wanted)))
            if done and held and op != "chmod" and held not in self._recorded:
                self._real.record_conflict(path, held)

    def _apply(self, change: Change) -> bool:
        real = self._real
        try:
            ticket, _ = real.stage([change], {}, self._last_time, Pending())
        except SyncFailed:
            raise
        except (OSError, Denied):
            return False
        real.journal.commit()
        (applied,) = real.worker.apply([ticket])
        real.rescue(applied.asides)
        self.restored.update(dict.fromkeys(() if applied.failure else change.paths))
        return not applied.failure


def _places(changes: Sequence[Change]) -> set[str]:
    """Every path that the changes name, and every path to which a later rename of a folder carried it."""
    places: set[str] = set()
    for change in changes:
        if change.op == "rename" and is_folder(change.after):
            places |= {join(change.to, inner) for path in places if (inner := below(change.path, path))}
        places.update(change.paths)
    return places
