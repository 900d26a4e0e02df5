"""Keeping a workspace's history small: which contents may go, and dropping them. Records always stay."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from broker.keeper.purging import Purge
from broker.keeper.workspace import Workspace
from broker.protocol.collecting import Collect, Collected, Version
from journal import clock
from journal.canonical import SHORT_ID
from journal.errors import Refused
from journal.storage import packing
from journal.storage.archive import CONTENTS, Archive
from journal.storage.contents import Incoming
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
        self._room, self._opened, self._reading = workspace.room, ExitStack(), ExitStack()
        self._opened.push(self._reading)

    def close(self) -> None:
        self._opened.close()

    def prepare(self, end: int, pause: Callable[[], None]) -> None:
        # For as long as this is open, nobody else moves a frame.
        archive = self._reading.enter_context(closing(Archive.for_reading(self._workspace.folder)))
        self._before = self._room.measure()
        if not self._request.dry_run and not self._request.is_purge:
            pack_large(self._workspace, pause)
        try:
            self._take_stock(archive, end, pause, in_memory=False)
        except sqlite3.OperationalError:
            # A full disk is when a collection is needed most.
            self._inventory.close()
            self._take_stock(archive, end, pause, in_memory=True)

    def _take_stock(self, archive: Archive, end: int, pause: Callable[[], None], *, in_memory: bool) -> None:
        self._inventory = self._opened.enter_context(closing(Inventory(archive, in_memory=in_memory)))
        self._purge = Purge(archive, self._request, self._workspace.path) if self._request.is_purge else None
        self._read(end, pause)

    def _read(self, end: int, pause: Callable[[], None] = lambda: None) -> None:
        self._inventory.read(end, self._purge.follow if self._purge else None, pause)
        if self._purge:
            self._purge.search_text(self._inventory, pause)

    def finish(self) -> Collected:
        request, inventory = self._request, self._inventory
        with self._workspace.at_rest() as real:
            journal = real.journal
            self._read(journal.end)
            found = self._purge.found(inventory, journal.end) if self._purge else set()
            if self._purge:
                self._doom_purged(journal, found)
            else:
                self._doom_expired(journal)
            count, size, kept = inventory.totals()
            size -= sum(orphan.size for orphan in inventory.orphans())
            standing = [path for path, entry in journal.tree.walk("") if entry.sha256 in found] if found else []
            if self._is_routine and size < _WORTHWHILE * self._room.used:
                inventory.spare_all()
                count, size, kept = inventory.totals()
            if not request.dry_run and (count or inventory.unswept):
                self._reading.close()
                with journal.without_readers():
                    self._drop(journal)
        if not request.dry_run and not request.is_purge:
            (self._workspace.folder / "collected").touch()
        largest = inventory.largest_doomed(_LISTED)
        return Collected(
            self._workspace.path,
            request.dry_run,
            count,
            max(size, 0),
            [Version(h.sha256, h.path, h.time, h.stored_bytes, h.reason) for h in largest if h.reason],
            standing,
            self._before,
            self._room.measure() - (size if request.dry_run else 0),
            self._room.quota,
            kept,
        )

    def _doom_purged(self, journal: Journal, found: set[str]) -> None:
        for held in filter(None, map(self._inventory.get, found)):
            for interval, state in journal.intervals.items():
                if held.record >= state.commitment.chain.length:
                    what = held.path or held.sha256
                    raise Refused(
                        f"the open interval {interval[:SHORT_ID]} needs '{what}': let it end, or seal it, first"
                    )
        self._inventory.doom(found, "purged")

    def _doom_expired(self, journal: Journal) -> None:
        """Only a time that somebody names takes what the last work needs, so that it can be undone."""
        inventory, given = self._inventory, self._request.before
        before = given or clock.later(clock.now(), -int(self._workspace.home.retention.keep_days * _DAY_SECONDS))
        openings = [state.commitment.chain.length for state in journal.intervals.values()]
        needed_from = min([*openings, journal.chain.length + 1 if given else inventory.last_work])
        excess = self._room.used - _SHARE_OF_QUOTA * self._room.quota if self._room.is_tight else 0
        inventory.doom_unneeded(needed_from, before, excess)
        if not given:
            self._spare_bases()

    def _spare_bases(self) -> None:
        """A log's earlier versions cost hardly more than its last one."""
        for orphan in self._inventory.orphans():
            bases, stored_bytes, held = [], 0, orphan
            while (base := self._inventory.get(held.base)) and base.reason:
                bases.append(base.sha256)
                stored_bytes, held = stored_bytes + base.stored_bytes, base
            if stored_bytes < 2 * orphan.size:
                self._inventory.doom(bases, None)

    def _drop(self, journal: Journal) -> None:
        segments = self._inventory.segments_to_sweep()
        with ExitStack() as spooled:
            whole = []
            for orphan in self._inventory.orphans():
                stored = journal.content(orphan.sha256)
                assert stored is not None and not isinstance(stored, bytes)
                with stored:
                    whole.append(Incoming.of(self._workspace.spool, stored.fileno()))
                spooled.callback(whole[-1].discard)
            journal.drop(self._inventory.doomed(), whole)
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
