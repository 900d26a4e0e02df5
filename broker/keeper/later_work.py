"""Telling what a person has changed since a crash from what the broker did, in its last moments or in a recovery."""

from collections.abc import Callable, Collection, Sequence

from broker.keeper.real_tree import RealTree
from broker.keeper.trail import Move, Trail
from broker.seam import Sighting
from journal import clock
from journal.entries import is_folder
from journal.paths import ancestors, split
from journal.records import Gap, Record, Request

# The broker had applied all that it ever would this long after a record.
_APPLY_NS, _APPLY_NS_PER_CHANGE = 2_000_000_000, 1_000_000
# The kernel stamps files from a clock that lags by up to a tick.
_TICK_NS = 20_000_000
_PATHS_PER_GAP = 1000
_RECOVERING = "recovery is changing the tree; somebody has changed any paths named here since the crash"


class LaterWork:
    """Make it before anything is changed, since recovery moves the same clocks."""

    def __init__(
        self, records: Sequence[Record], trail: Trail, places: Collection[str], sight: Callable[[str], Sighting | None]
    ) -> None:
        self._sight = sight
        self._last_ns = max(clock.nanoseconds(record.time) for record in records if isinstance(record.event, Request))
        self._crash_ns = self._last_ns + _APPLY_NS + _APPLY_NS_PER_CHANGE * len(trail.changes)
        self._given_times = {int(change.mtime) for change in trail.changes if change.mtime}
        # By inode, since the cut may have given the file back a second name.
        self._patched = {found.inode for path in trail.patched if (found := sight(path))}
        notes = [(r.time, r.event) for r in records if isinstance(r.event, Gap) and r.event.detail == _RECOVERING]
        self._recoveries = [clock.nanoseconds(time) for time, _ in notes]
        self._noted_paths = {"" if path == "." else path for _, note in notes for path in note.paths}
        self._noted_ns = 0
        self._inodes: set[int] = set()
        # Theirs, and known to be only by a change time, which the next recovery could take for this one's.
        self._unstamped: set[str] = set()
        for path in {"", *places, *(folder for place in places for folder in ancestors(place))}:
            if (found := sight(path)) and self._is_later(path, found):
                self._inodes.add(found.inode)
                if is_folder(found.entry) or found.inode in self._patched:
                    self._unstamped.add(path)

    def _is_later(self, path: str, found: Sighting) -> bool:
        # The broker gives each file a recorded time, unless the crash came in the middle of a patch.
        is_stamped = found.entry.type == "file" and found.inode not in self._patched
        if is_stamped and found.modified_ns > self._last_ns and found.modified_ns not in self._given_times:
            return True
        by_recovery = any(-_TICK_NS <= found.changed_ns - began <= _APPLY_NS for began in self._recoveries)
        return found.changed_ns > self._crash_ns and (path in self._noted_paths or not by_recovery)

    def covers(self, path: str) -> bool:
        """Whether a person has changed the path since the crash. For a missing one, its folder must tell."""
        found = self._sight(path)
        while found is None and path:
            found = self._sight(path := split(path)[0])
        return found is not None and found.inode in self._inodes

    def expect(self, move: Move) -> None:
        """Recovery is about to make this move."""
        if carried := set(map(move.carry, self._unstamped)) - self._unstamped:
            self._unstamped |= carried
            self._noted_ns = 0

    def note_recovery(self, real: RealTree) -> None:
        """Call it before each change and its commit. Else after a second crash, that change would look like theirs."""
        now_ns = clock.nanoseconds(clock.now())
        if now_ns - self._noted_ns > _APPLY_NS // 2:
            paths = () if self._noted_ns else tuple(path or "." for path in sorted(self._unstamped))
            for start in range(0, len(paths) or 1, _PATHS_PER_GAP):
                real.gap(Gap("crash", paths=paths[start : start + _PATHS_PER_GAP], detail=_RECOVERING))
            self._noted_ns = now_ns
