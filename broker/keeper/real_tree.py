"""The keeper's dealings with the real tree: storing old bytes, staging, applying, and recording what it finds there."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from broker.keeper.counters import Counters
from broker.keeper.pending import Pending
from broker.keeper.room import Quota
from broker.seam import Aside, Content, Findings, Listing, Step, Worker
from journal import clock
from journal.entries import Change, Entry, is_folder, op_between
from journal.errors import Denied
from journal.intervals import MAX_EXAMPLES
from journal.paths import join, split
from journal.records import OUTSIDE, Baseline, Gap, GapReason
from journal.storage import tails
from journal.storage.archive import Stored, pieces
from journal.storage.contents import INLINE_BYTES, Incoming
from journal.storage.deltas import Delta
from journal.storage.journal import Journal
from journal.tree.tree import Tree

_ITEMS_PER_GAP = 1000
_BYTES_PER_STAGE = 16 << 20


class RealTree:
    def __init__(self, journal: Journal, worker: Worker, spool: Path, room: Quota, counters: Counters) -> None:
        self.journal = journal
        self.worker = worker
        self.room = room
        self.counters = counters
        self._spool = spool

    def gap(self, gap: Gap, tree: Tree | None = None) -> None:
        self.counters.add("gaps", gap.reason)
        self.journal.record(clock.now(), OUTSIDE, gap, tree or self.journal.tree)

    def save(self, path: str) -> str:
        """Store the bytes of a file, durably by the next commit. Returns their digest."""
        return self._save_and_close(self.worker.read(path)).sha256

    def _save_and_close(self, fd: int) -> Incoming:
        try:
            content = Incoming.of(self._spool, fd, most=self._most_to_save())
        finally:
            os.close(fd)
        try:
            self.journal.keep(content)
        finally:
            content.discard()
        return content

    def _most_to_save(self) -> int:
        """A small file is never left out for want of room."""
        return max(INLINE_BYTES, self.room.left() + self.room.reserve // 2 - self.journal.growth)

    def _can_save(self, size: int) -> bool:
        return size <= self._most_to_save()

    def stored(self, path: str, sha256: str, *changes: Delta) -> Stored:
        """The version that is recorded for the real tree's `path`, with `changes` made to it."""
        self.save_expected(path, sha256)
        return self._content_of(sha256, *changes)

    def _content_of(self, sha256: str, *changes: Delta) -> Stored:
        content = self.journal.content(sha256, *changes)
        assert content is not None
        return content

    def move_append(self, entry: Entry | None, delta: Delta) -> Incoming | None:
        """Behind another's, at the cost of its own bytes. None where that takes a `rebase`."""
        base, tail = entry and entry.sha256, delta.tail if delta.appends else None
        # A version that is not stored is a person's. They may still be writing, so it is replaced and never patched.
        if not entry or not base or tail is None or not self.journal.has_content(base, entry.size):
            return None
        hasher = tails.resume(base, entry.size) or tails.hasher_of(pieces(self._content_of(base)))
        hasher.update(tail)
        moved = delta.moved_onto(entry.size)
        sha256 = tails.remember(hasher, moved.size)
        return Incoming.of(self._spool, replace(moved, base=base, sha256=sha256, appends=True))

    def rebase(self, path: str, entry: Entry | None, delta: Delta) -> Incoming:
        """Somebody replaced the version that `delta` was made from. Its writes go to theirs, as in a plain folder."""
        if entry is None and delta.appends:
            return Incoming.of(self._spool, b"".join(data for _, data in delta.extents))
        if entry and entry.sha256:
            stored = self.stored(path, entry.sha256, delta.moved_onto(entry.size))
        elif (stored := self.journal.content(delta.base, delta) or b"") == b"":
            raise Denied("conflict", f"somebody removed '{path}' while it was being changed")
        assert not isinstance(stored, bytes)
        with stored:
            return Incoming.of(self._spool, stored.fileno())

    def stage(
        self,
        changes: Sequence[Change],
        fresh: Mapping[str, Incoming],
        time: str,
        pending: Pending,
        *,
        promised: bool = False,
    ) -> tuple[int, tuple[Change, ...]]:
        """Store what the changes write and displace, and have the worker prepare them. Returns its ticket and them."""
        steps: list[Step] = []
        staged: list[Change] = []
        opened: list[BinaryIO] = []
        ticket, held = None, 0
        try:
            for change in changes:
                if held > _BYTES_PER_STAGE:
                    ticket, steps, held = self._hand_over(ticket, steps, time, opened), [], 0
                before, after, content = change.displaced, change.after, None
                if before and before.sha256:
                    self.save_expected(pending.origin(change.destination), before.sha256, before.size)
                if change.op == "write":
                    assert after and after.sha256
                    content = self._content(change, after.sha256, fresh.get(after.sha256), opened)
                    held += min(after.size, INLINE_BYTES)
                # Staging early turns a failure into a clean denial, which is no use once success has been promised.
                # Deciding runs faster without system calls in between.
                later = promised and len(changes) == 1 and not opened
                near = split(change.destination)[0] if later else pending.near(change.destination)
                staged.append(self._with_inode(change, pending) if change.to else change)
                steps.append(Step(staged[-1], near, content))
                pending.add(change)
                if later:
                    return self.worker.stage(steps, clock.nanoseconds(time), later=True), tuple(staged)
            return self._hand_over(ticket, steps, time, opened), tuple(staged)
        except BaseException:
            for file in opened:
                file.close()
            if ticket is not None:
                self.worker.unstage(ticket)
            raise

    def _hand_over(self, ticket: int | None, steps: list[Step], time: str, opened: list[BinaryIO]) -> int:
        if ticket is None:
            ticket = self.worker.stage(steps, clock.nanoseconds(time))
        else:
            self.worker.stage_more(ticket, steps)
        while opened:
            opened.pop().close()
        return ticket

    def _content(self, change: Change, sha256: str, fresh: Incoming | None, opened: list[BinaryIO]) -> Content:
        if fresh:
            self.journal.keep(fresh)
            if (
                fresh.delta
                and change.patched is not None
                and change.before
                and change.before.sha256 == fresh.delta.base
            ):
                tails.follow(fresh.delta)
                return fresh.delta
            if len(fresh.data) == fresh.size:
                return fresh.data
        stored = self.journal.content(sha256)
        if stored is None:
            raise Denied("system", f"the content {sha256} is missing from the store")
        if isinstance(stored, bytes):
            return stored
        opened.append(stored)
        return stored.fileno()

    def save_expected(self, path: str, sha256: str, size: int | None = None) -> None:
        if not self.journal.has_content(sha256, size) and self.save(path) != sha256:
            self.worker.distrust(path)
            raise Denied("conflict", f"somebody changed '{path}' an instant ago: look at it and try again")

    def _with_inode(self, change: Change, pending: Pending) -> Change:
        if (
            change.op == "rename"
            and is_folder(change.after)
            and (found := self.worker.sight(pending.origin(change.path)))
        ):
            return replace(change, inode=str(found.inode))
        return change

    def rescue(self, asides: Sequence[Aside], record: int | None = None) -> None:
        """Store and record unexpected bytes that were displaced, and only then remove them."""
        rescued = []
        for aside in asides:
            found = self.worker.sight(aside.name)
            # What cannot be stored stays where it is, and the next scan records it.
            if found is None or found.entry.type in ("folder", "opaque") or not self._can_save(found.entry.size):
                continue
            saved = replace(found.entry, sha256=self.save(aside.name)) if found.entry.sha256 else found.entry
            self.record_conflict(aside.path, saved, record)
            rescued.append(aside)
        self.journal.commit()
        for aside in rescued:
            self.worker.discard(aside)

    def record_conflict(self, path: str, saved: Entry, record: int | None = None) -> None:
        where = f"`observer cat {saved.sha256}` prints it" if saved.sha256 else "this record describes it"
        detail = f"a version was displaced, and is stored; {where}"
        self.gap(Gap("conflict", paths=(path,), detail=detail, record=record, saved=saved))

    def adopt(self, findings: Findings) -> list[str]:
        """Take what a scan found while no interval was open. Returns the first few paths that differed."""
        tree, paths = self.journal.tree, list[str]()
        for listing in findings.listings:
            if differences := {name: new for name, old, new in _compare(tree, listing) if old != new}:
                tree = tree.merge(listing.folder, differences)
                paths += (join(listing.folder, name) for name in islice(differences, MAX_EXAMPLES - len(paths)))
        if tree.root != self.journal.tree.root:
            self.journal.record(clock.now(), OUTSIDE, Baseline(), tree)
        return paths

    def differences(self, findings: Findings) -> list[str]:
        """The paths where a survey and the recorded tree disagree."""
        compared = ((listing, _compare(self.journal.tree, listing)) for listing in findings.listings)
        # What the broker itself made unreadable is still what it was.
        unread = set(findings.opaque)
        paths = (join(listing.folder, name) for listing, names in compared for name, old, new in names if old != new)
        return [path for path in paths if path not in unread]

    def observe(self, findings: Findings, reason: GapReason = "outside-change") -> None:
        """Record what a scan found while intervals were open."""
        for blind in findings.blind:
            self.gap(Gap(blind.reason, paths=blind.paths, detail=blind.detail, since=blind.since))
        for path, fd in findings.orphans:
            status = os.fstat(fd)
            if self._can_save(status.st_size):
                content = self._save_and_close(fd)
                self.record_conflict(path, Entry("file", status.st_mode & 0o7777, content.size, content.sha256))
            else:
                os.close(fd)
                self.gap(
                    Gap("no-room", paths=(path,), detail="a replaced file was written to, and is too large to store")
                )
        gaps = _Gaps(self)
        for listing in findings.listings:
            touched, refreshed = set(listing.touched), set(listing.refreshed)
            for name, old, new in _compare(gaps.tree, listing):
                path = join(listing.folder, name)
                if old != new:
                    for change in _changes_between(gaps.tree, path, old, new):
                        gaps.add("git-index-refresh" if name in refreshed else reason, change)
                elif name in touched and reason == "outside-change":
                    gaps.add("git-index-refresh" if name in refreshed else "outside-touch", path)
        gaps.flush()


class _Gaps:
    """Packs consecutive findings of one reason into records of bounded size."""

    def __init__(self, real: RealTree) -> None:
        self._real = real
        self.tree = real.journal.tree
        self._reason: GapReason | None = None
        self._changes: list[Change] = []
        self._paths: list[str] = []

    def add(self, reason: GapReason, item: Change | str) -> None:
        if reason != self._reason or len(self._changes) + len(self._paths) >= _ITEMS_PER_GAP:
            self.flush()
        self._reason = reason
        if isinstance(item, Change):
            self.tree = self.tree.apply(item)
            self._changes.append(item)
        else:
            self._paths.append(item)

    def flush(self) -> None:
        if self._reason:
            self._real.gap(Gap(self._reason, tuple(self._changes), tuple(self._paths)), self.tree)
        self._reason, self._changes, self._paths = None, [], []


def _compare(tree: Tree, listing: Listing) -> list[tuple[str, Entry | None, Entry | None]]:
    """Each name in the listing, with what the tree holds and what was found."""
    # The folder vanished while it was being listed.
    if listing.folder and not is_folder(tree.entry(listing.folder)):
        return []
    if not listing.complete:
        return [(name, tree.entry(join(listing.folder, name)), new) for name, new in listing.entries.items()]
    known = tree.listing(listing.folder)
    return [(name, known.get(name), listing.entries.get(name)) for name in sorted(known.keys() | listing.entries)]


def _changes_between(tree: Tree, path: str, old: Entry | None, new: Entry | None) -> list[Change]:
    changes = []
    if is_folder(old) and not is_folder(new):
        changes = [Change("remove", inner, entry) for inner, entry in reversed(list(tree.walk(path)))]
    return [*changes, Change(op_between(old, new), path, old, new)]
