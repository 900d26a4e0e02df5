"""The keeper's dealings with the real tree: storing old bytes, staging changes, and rescuing what they displaced."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from broker.keeper.counters import Counters
from broker.keeper.pending import Pending
from broker.keeper.room import Quota
from broker.seam import Aside, Content, Step, Worker
from journal import clock
from journal.entries import Change, Entry, is_folder
from journal.errors import Denied
from journal.paths import split
from journal.records import OUTSIDE, Gap
from journal.storage import tails
from journal.storage.archive import Stored, pieces
from journal.storage.contents import INLINE_BYTES, Incoming
from journal.storage.deltas import Delta
from journal.storage.journal import Journal
from journal.tree.tree import Tree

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
        return self.save_and_close(self.worker.read(path)).sha256

    def save_and_close(self, fd: int) -> Incoming:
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

    def can_save(self, size: int) -> bool:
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
            if found is None or found.entry.type in ("folder", "opaque") or not self.can_save(found.entry.size):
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
