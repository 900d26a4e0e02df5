"""Bringing the real tree up to the journal after a crash.

After a kill, at most the last commit is unapplied. After a power cut, anything since the last snapshot may be missing
or torn. And in both cases a person may have gone on working before the broker came back.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from broker.keeper.later_work import LaterWork
from broker.keeper.pending import Pending
from broker.keeper.real_tree import RealTree
from broker.keeper.trail import Move, Trail
from broker.seam import Sighting
from journal.entries import Change, Entry, is_folder, op_between
from journal.errors import Denied
from journal.paths import ancestors, split
from journal.records import Gap, Record, Request
from journal.storage.archive import CONTENTS
from journal.storage.durable import SyncFailed, sync_names

# These pass. To skip the change would lose an acknowledged write for good, so recovery fails and is tried again.
_DISK_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_OWNER_RIGHTS = 0o700


@cache
def _boot() -> bytes:
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()


class AppliedMark:
    """How far the journal has been applied. It is never synced: it counts only while the page cache has survived."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def close(self) -> None:
        os.close(self._fd)

    def set(self, position: int) -> None:
        # Not mapped: on a full copy-on-write file system that would be a SIGBUS. An older mark only replays more.
        with suppress(OSError):
            os.pwrite(self._fd, position.to_bytes(8) + _boot(), 0)

    def get(self) -> int:
        mark = os.pread(self._fd, 8 + len(_boot()), 0)
        return int.from_bytes(mark[:8]) if mark[8:] == _boot() else 0


def replay(real: RealTree, applied: int) -> None:
    """Apply what the records from position `applied` on accepted. The caller rescans afterwards."""
    # A kill may have come between storing a large content and syncing its name, and a retry will rely on it.
    sync_names(real.journal.folder / CONTENTS)
    records = [record for at, record in real.journal.tail if at >= applied]
    trail, leftovers = Trail(records), real.worker.leftovers()
    if not trail.changes:
        real.rescue(leftovers)
        return
    session = _Replay(real, records, trail)
    if leftovers:
        session.announce()
    unknown = []
    for aside in leftovers:
        if (found := real.worker.sight(aside.name)) and session.can_drop(found.entry):
            real.worker.discard(aside)
        else:
            unknown.append(aside)
    real.rescue(unknown)
    session.move_folders()
    session.mend()
    if restored := tuple(session.restored):
        real.gap(Gap("crash", paths=restored[:1000], detail="recovery brought these paths up to the journal"))


class _Replay:
    """Each step leaves a tree that the first crash could have left too, so a second one needs nothing else."""

    def __init__(self, real: RealTree, records: Sequence[Record], trail: Trail) -> None:
        self._real, self._trail, self._tree = real, trail, real.journal.tree
        self._last_time = next(record.time for record in reversed(records) if isinstance(record.event, Request))
        self._recorded = {entry for change in trail.changes for entry in (change.before, change.after)}
        self._places = trail.places()
        self._sightings: dict[str, Sighting | None] = {}
        self._later = LaterWork(records, trail, self._places, self._sight)
        self._cleared: list[tuple[str, Entry]] = []
        self.restored: dict[str, None] = {}

    def announce(self) -> None:
        self._later.note_recovery(self._real)
        self._real.journal.commit()

    def can_drop(self, entry: Entry) -> bool:
        return entry in self._recorded and not is_folder(entry) and self._can_make(entry)

    def _can_make(self, entry: Entry) -> bool:
        is_stored = not entry.sha256 or self._real.journal.has_content(entry.sha256)
        return is_stored and entry.type not in ("device", "opaque")

    def _sight(self, path: str) -> Sighting | None:
        """Remembered until recovery changes it, since each sight reads the whole file."""
        if path not in self._sightings:
            try:
                self._sightings[path] = self._real.worker.sight(path)
            except PermissionError:
                self._sightings[path] = Sighting(Entry("opaque"), 0, 0, 0)
        return self._sightings[path]

    def _held(self, path: str) -> Entry | None:
        return found.entry if (found := self._sight(path)) else None

    def move_folders(self) -> None:
        """Redo the renames that the disk lacks. One that a person is in the way of holds up all that build on it."""
        landed = self._trail.landed(lambda path: found.inode if (found := self._sight(path)) else None)
        stuck: set[str] = set()
        for number, move in list(enumerate(self._trail.moves))[landed:]:
            ends = {move.source, move.target}
            is_held_up = any(_is_within(end, stuck) for end in ends) or any(_is_within(path, ends) for path in stuck)
            # A missing one was made since the snapshot, and is lost with all that it held.
            is_there = is_folder(held := self._held(move.source))
            if is_held_up or (is_there and (self._is_overruled(number) or not self._move(move, held))):
                stuck |= ends
        # There the paths may mean other files than the records do, so only what is missing is brought back.
        self._places = {path for path in self._places if not (_is_within(path, stuck) and self._held(path))}

    def _is_overruled(self, number: int) -> bool:
        """It looks ahead, so that a swap is not left halfway."""
        sources = filter(self._held, self._trail.sources_from(number))
        return number in self._trail.overruled or any(map(self._later.covers, sources))

    def _move(self, move: Move, held: Entry | None) -> bool:
        # What the records had taken out of its way may still be there.
        in_the_way = {
            path: found for path in self._places if _is_within(path, {move.target}) if (found := self._held(path))
        }
        if any(map(self._later.covers, in_the_way)) or not self._make_folders(move.target):
            return False
        for path in sorted(in_the_way, reverse=True):
            self._replace(path, in_the_way[path], None)
        self._cleared += in_the_way.items()
        self._later.expect(move)
        return self._apply(Change("rename", move.source, None, held, move.target))

    def _make_folders(self, path: str) -> bool:
        """Those above `path`. A person may have made one, and not have synced it."""
        for folder in ancestors(path):
            if is_folder(held := self._held(folder)):
                continue
            wanted = self._tree.entry(folder)
            made = wanted if wanted and is_folder(wanted) else Entry("folder", _OWNER_RIGHTS)
            if (held and self._later.covers(folder)) or not self._replace(folder, held, made):
                return False
        return True

    def mend(self) -> None:
        """Make each place hold what the journal ends with: removals from the inside out, then the rest."""
        tree = self._tree
        theirs = set(filter(self._later.covers, self._places))
        ours = self._places - theirs
        ours |= self._move_files(ours, theirs)
        gone = sorted((path for path in ours if tree.entry(path) is None), reverse=True)
        for path in (*gone, *sorted(ours.difference(gone))):
            held, wanted = self._held(path), tree.entry(path)
            if held == wanted or (held and held.type == "opaque"):
                continue
            if (
                not wanted
                or op_between(held, wanted) == "chmod"
                or (self._can_make(wanted) and self._make_folders(path))
            ):
                self._replace(path, held, wanted)
        for path, (modified_ns, is_touched) in self._trail.times.items():
            found = self._sight(path) if is_touched and path in ours else None
            if found and found.entry == tree.entry(path) and found.modified_ns != modified_ns:
                self._apply(Change("touch", path, found.entry, found.entry, mtime=str(modified_ns)))

    def _move_files(self, ours: set[str], theirs: set[str]) -> set[str]:
        """A rename stores nothing, so the only copy of a file may lie under its old name. Returns the new names."""
        astray = {_substance(held): (path, held) for path, held in self._cleared if not is_folder(held)}
        for path in sorted(ours):
            held, wanted = self._held(path), self._tree.entry(path)
            if held and not is_folder(held) and (not wanted or _substance(wanted) != _substance(held)):
                astray[_substance(held)] = path, held
        targets, renamed = set(), self._trail.places(lambda change: change.op == "rename")
        for path in sorted(ours | theirs) if astray else ():
            wanted = self._tree.entry(path)
            if not wanted or _substance(wanted) not in astray:
                continue
            held = self._held(path)
            # A rename's target is missing because the rename was lost, and not because a person removed it.
            if (path in theirs and (held or path not in renamed)) or (held and _substance(held) == _substance(wanted)):
                continue
            source, entry = astray.pop(_substance(wanted))
            targets.add(path)
            if self._held(source) != entry or self._tree.entry(source) == entry:
                continue
            can_move = not held and is_folder(self._held(split(path)[0]))
            if not (can_move and self._apply(Change("rename", source, None, entry, path))) and entry.sha256:
                self._real.save(source)
        return targets

    def _replace(self, path: str, held: Entry | None, wanted: Entry | None) -> bool:
        if held and wanted and is_folder(held) != is_folder(wanted):
            return self._replace(path, held, None) and self._replace(path, None, wanted)
        op = op_between(held, wanted)
        modified_ns, _ = self._trail.times.get(path, (None, False))
        mtime = str(modified_ns) if op == "write" and modified_ns is not None else None
        done = self._apply(Change(op, path, held, wanted, mtime=mtime))
        if done and held and op != "chmod" and not is_folder(held) and held not in self._recorded:
            self._real.record_conflict(path, held)
        return done

    def _apply(self, change: Change) -> bool:
        """A folder may have been made read-only after the change, so it is opened up for it."""
        folders = {split(path)[0] for path in change.paths if change.op not in ("chmod", "touch")} - {""}
        closed = [
            Change("chmod", folder, held, replace(held, mode=held.mode | _OWNER_RIGHTS))
            for folder in folders
            if (held := self._held(folder)) and is_folder(held) and held.mode & _OWNER_RIGHTS != _OWNER_RIGHTS
        ]
        for opening in closed:
            self._attempt(opening)
        try:
            done = self._attempt(change)
        finally:
            for opening in closed:
                self._attempt(replace(opening, before=opening.after, after=opening.before))
        self.restored.update(dict.fromkeys(change.paths if done else ()))
        return done

    def _attempt(self, change: Change) -> bool:
        real = self._real
        try:
            ticket, _ = real.stage([change], {}, self._last_time, Pending())
        except (OSError, Denied) as error:
            if isinstance(error, SyncFailed) or getattr(error, "errno", None) in _DISK_ERRORS:
                raise
            return False
        self.announce()
        (applied,) = real.worker.apply([ticket])
        moves_a_folder = change.op == "rename" and is_folder(change.after)
        for path in list(self._sightings) if moves_a_folder else change.paths:
            self._sightings.pop(path, None)
        real.rescue(applied.asides)
        for code in _DISK_ERRORS:
            if applied.failure.endswith(os.strerror(code)):
                raise OSError(code, os.strerror(code))
        return not applied.failure


def _substance(entry: Entry) -> Entry:
    """All but the mode, which may have changed along the way."""
    return replace(entry, mode=0)


def _is_within(path: str, folders: set[str]) -> bool:
    return path in folders or not folders.isdisjoint(ancestors(path))
