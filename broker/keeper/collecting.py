"""Keeping a workspace's history small: which contents may go, and dropping them. Records always stay."""

import heapq
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress

from broker.keeper.purging import Purge
from broker.keeper.workspace import Workspace
from broker.protocol.collecting import Collect, Collected, Version
from journal import clock
from journal.errors import Refused
from journal.storage import packing
from journal.storage.archive import CONTENTS, Archive, DropReason
from journal.storage.contents import Incoming
from journal.storage.frames import segment_of
from journal.storage.inventory import Inventory
from journal.storage.journal import Journal

_LISTED = 20
_DAY_SECONDS = 86_400
# A sweep indexes the whole journal anew, so one that nobody asked for must free this share of it.
_WORTHWHILE = 0.1
_SHARE_OF_QUOTA = 0.5


class Collection:
    """`prepare` reads beside the writers, and only `finish` needs the workspace's turn."""

    def __init__(self, workspace: Workspace, request: Collect, *, is_routine: bool = False) -> None:
        self._workspace, self._request, self._is_routine = workspace, request, is_routine
        self._room, self._opened = workspace.room, ExitStack()

    def close(self) -> None:
        self._opened.close()

    def prepare(self, end: int, pause: Callable[[], None]) -> None:
        # For as long as this is open, nobody else moves a frame.
        archive = self._archive = self._opened.enter_context(closing(Archive.for_reading(self._workspace.folder)))
        self._before = self._room.measure()
        if not self._request.dry_run and not self._request.is_purge:
            pack_large(self._workspace, pause)
        self._purge = Purge(archive, self._request, self._workspace.path) if self._request.is_purge else None
        self._inventory = Inventory(archive)
        self._inventory.read(end, pause)
        if self._purge:
            self._purge.search_text(self._inventory, pause)

    def finish(self) -> Collected:
        request, inventory = self._request, self._inventory
        with self._workspace.at_rest() as real:
            journal = real.journal
            inventory.read(journal.end)
            found = self._purge.found(inventory, journal.end) if self._purge else set()
            doomed = dict(self._purged(journal, found) if self._purge else self._expired(journal))
            if not self._purge and not request.before:
                self._spare_bases(doomed)
            size = sum(inventory.held[sha256].stored_bytes for sha256 in doomed)
            size -= sum(inventory.held[sha256].size for sha256 in self._orphans(doomed))
            standing = [path for path, entry in journal.tree.walk("") if entry.sha256 in found] if found else []
            if self._is_routine and size < _WORTHWHILE * self._room.used:
                doomed, size = {}, 0
            if not request.dry_run and (doomed or inventory.unswept):
                self.close()
                with journal.without_readers():
                    self._drop(journal, doomed)
        if not request.dry_run and not request.is_purge:
            (self._workspace.folder / "collected").touch()
        largest = heapq.nlargest(_LISTED, doomed, key=lambda sha256: inventory.held[sha256].stored_bytes)
        return Collected(
            self._workspace.path,
            request.dry_run,
            len(doomed),
            max(size, 0),
            [Version(s, (held := inventory.held[s]).path, held.time, held.stored_bytes, doomed[s]) for s in largest],
            standing,
            self._before,
            self._room.measure() - (size if request.dry_run else 0),
            self._room.quota,
            sum(held.stored_bytes for s, held in inventory.held.items() if s not in doomed),
        )

    def _purged(self, journal: Journal, found: set[str]) -> Iterator[tuple[str, DropReason]]:
        held = self._inventory.held
        for sha256 in found & held.keys():
            for interval, state in journal.intervals.items():
                if held[sha256].record >= state.commitment.chain.length:
                    what = held[sha256].path or sha256
                    raise Refused(f"the open interval {interval[:12]} needs '{what}': let it end, or seal it, first")
            yield sha256, "purged"

    def _expired(self, journal: Journal) -> Iterator[tuple[str, DropReason]]:
        """Oldest first. Only a time that somebody names takes what the last work needs, so that it can be undone."""
        inventory, given = self._inventory, self._request.before
        before = given or clock.later(clock.now(), -int(self._workspace.home.retention.keep_days * _DAY_SECONDS))
        openings = [state.commitment.chain.length for state in journal.intervals.values()]
        needed_from = min([*openings, journal.chain.length + 1 if given else inventory.last_work])
        excess = self._room.used - _SHARE_OF_QUOTA * self._room.quota if self._room.is_tight else 0
        for sha256, held in sorted(inventory.held.items(), key=lambda item: item[1].time):
            if held.record < needed_from and (held.time < before or excess > 0):
                excess -= held.stored_bytes
                yield sha256, "retention" if held.time < before else "quota"

    def _orphans(self, doomed: dict[str, DropReason]) -> list[str]:
        """A version that stays cannot go on as the difference from one that goes, and is then stored whole."""
        return [s for s, held in self._inventory.held.items() if held.base in doomed and s not in doomed]

    def _spare_bases(self, doomed: dict[str, DropReason]) -> None:
        """A log's earlier versions cost hardly more than its last one."""
        held = self._inventory.held
        for orphan in self._orphans(doomed):
            bases = [orphan]
            while held[bases[-1]].base in doomed:
                bases.append(held[bases[-1]].base)
            if sum(held[base].stored_bytes for base in bases[1:]) < 2 * held[orphan].size:
                for base in bases[1:]:
                    del doomed[base]

    def _drop(self, journal: Journal, doomed: dict[str, DropReason]) -> None:
        held, orphans = self._inventory.held, self._orphans(doomed)
        with ExitStack() as spooled:
            whole = []
            for sha256 in orphans:
                stored = journal.content(sha256)
                assert stored is not None and not isinstance(stored, bytes)
                with stored:
                    whole.append(Incoming.of(self._workspace.spool, stored.fileno()))
                spooled.callback(whole[-1].discard)
            journal.drop(doomed, whole)
        positions = (held[sha256].position for sha256 in (*doomed, *orphans))
        segments = self._inventory.unswept | {segment_of(position) for position in positions if position is not None}
        if segments:
            journal.sweep(segments, self._workspace.spool)


def pack_large(workspace: Workspace, pause: Callable[[], None]) -> None:
    """The caller has the journal open for reading, so that nothing is dropped meanwhile."""
    for path in (workspace.folder / CONTENTS).iterdir():
        # A disk without room for the packed form is what a collection may yet mend.
        with suppress(OSError):
            if not path.suffix:
                workspace.room.take(-packing.pack_file(path, workspace.spool, pause))


def is_overdue(workspace: Workspace) -> bool:
    try:
        return time.time() - os.stat(workspace.folder / "collected").st_mtime > _DAY_SECONDS
    except FileNotFoundError:
        return True
