"""One workspace's life: opening intervals on it, committing to them and sealing them.

Calls block, and take turns.
"""

import secrets
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import structlog

from broker import process
from broker.keeper.commit import Commit, Item, Submission
from broker.keeper.findings import adopt, observe
from broker.keeper.home import Home
from broker.keeper.lapses import Lapses
from broker.keeper.loading import Loader
from broker.keeper.opening import Opening, commit_to, first_gaps, unscanned
from broker.keeper.real_tree import RealTree
from broker.keeper.reports import summarize
from broker.keeper.room import Quota
from broker.protocol.replies import Summary
from broker.seam import Findings, Worker, WorkerLost
from journal import clock
from journal.errors import Busy, Damaged, ObserverError, OutcomeUnknown, Refused
from journal.intervals import MAX_EXAMPLES, Commitment, Seal
from journal.mandates import Standing
from journal.paths import join
from journal.records import Gap
from journal.rules import check_policy
from journal.storage import durable
from journal.storage.archive import Stored
from journal.storage.catalogue import Place
from journal.storage.contents import INLINE_BYTES
from journal.storage.frames import Kind
from journal.storage.journal import Journal

_MAX_QUICK = 32

log = structlog.get_logger()


class Workspace:
    def __init__(self, path: str, home: Home, worker: Worker, owner: int | None = None) -> None:
        self.path, self.place = path, Place(path, owner)
        self.home = home
        self.folder = home.folder_of(self.place)
        self.worker = worker
        self.spool = home.spool
        self.lapses = Lapses(self.folder)
        self.loader = Loader(self.folder, worker)
        self._is_closed = False
        # A whole scan that a kill would waste. Nobody need wait for it to be saved.
        self.has_unsaved_scan = False
        # Some of the paths that have changed since the last interval.
        self._adopted: list[str] = []
        self._live_runs: set[str] = set()
        # Replaced whole, so that other threads can read it.
        self.open_intervals: dict[str, Commitment] = {}

    @cached_property
    def room(self) -> Quota:
        return Quota(self.home.room_for(self.place), self.folder, lambda: self.home.retention.quota_bytes)

    @contextmanager
    def loaded(self) -> Iterator[RealTree]:
        """After any unforeseen failure, memory may be ahead of the disk: the next call starts again from the disk."""
        with self.worker.turn():
            if self._is_closed:
                raise Busy(f"{self.path} was being unloaded: try again")
            self._check_disk()
            try:
                if self.worker.was_replaced() and self.loader.real:
                    self.lapses.note_failure(WorkerLost("the broker's worker ended"))
                    self.loader.unload()
                if self.loader.real and not self.loader.real.journal.is_untouched():
                    self.loader.unload()
                yield self.loader.real or self._load()
            except Exception as error:
                if isinstance(error, ObserverError) and not isinstance(error, Damaged):
                    raise
                self.loader.unload()
                if isinstance(error, ObserverError):
                    raise
                log.error("workspace_failed", workspace=self.path, exc_info=not self.lapses.problem)
                self.lapses.note_failure(error)
                cause = getattr(error, "strerror", None) or error
                raise OutcomeUnknown(f"the broker could not finish its work on {self.path}: {cause}") from error
            finally:
                self._count_growth()

    def _check_disk(self) -> None:
        if failure := self.lapses.sync_failure:
            raise Damaged(f"{failure}, so {self.path} takes no more changes. Check the disk, then restart the broker")

    def _count_growth(self) -> None:
        if self.loader.real and (growth := self.loader.real.journal.growth):
            self.loader.real.journal.growth = 0
            self.room.take(growth)
            self.home.counters.add("stored", "bytes", growth)

    def _load(self) -> RealTree:
        journal = self.home.journal_of(self.place)
        real = RealTree(journal, self.worker, self.spool, self.room, self.home.counters)
        cut = self.loader.load(real, with_cache=not self.open_intervals)
        if journal.latest:
            self._publish(journal, journal.latest)
        for interval in self.loader.recover(real, cut, self.lapses, self._live_runs):
            self._seal(real, interval)
        self.lapses.end_downtime()
        return real

    def _publish(self, journal: Journal, interval: str) -> None:
        self.open_intervals = {interval: state.commitment for interval, state in journal.intervals.items()}
        if journal.intervals:
            self.lapses.pulse.start()
        else:
            self.lapses.pulse.stop()
        self.home.publish(journal, interval)

    def load(self) -> None:
        with self.loaded():
            pass

    def _catch_up(self, real: RealTree) -> Findings:
        if not (intervals := real.journal.intervals):
            try:
                self.worker.attach()
            except OSError as error:
                raise Refused(f"the broker cannot open {self.path}: {error.strerror}") from None
            self._adopted += adopt(real, findings := self.loader.rescan())
            return findings
        if not self.worker.is_in_place():
            still_open = ", ".join(intervals)
            raise Busy(f"{self.path} was moved or replaced under the open interval {still_open}: seal that first")
        findings = self.loader.rescan()
        self._record_lapses(real)
        observe(real, findings)
        return findings

    def open(self, opening: Opening) -> Summary:
        check_policy(opening.request.policy)
        self.room.require_some()
        with self.loaded() as real:
            journal = real.journal
            signer = self.home.log.keys.signer
            self.has_unsaved_scan |= not self.loader.is_in_step
            findings = self._catch_up(real)
            try:
                commitment = commit_to(opening, self.home, signer, journal, findings)
            except ObserverError:
                self.loader.snapshot(real)
                self._detach_if_idle(journal)
                raise
            interval = commitment.interval
            gaps = list(first_gaps(commitment, journal, findings, self._adopted[:MAX_EXAMPLES]))
            self._adopted = []
            self.worker.sync()
            journal.commit_opening(commitment, signer)
            if commitment.confinement:
                self._live_runs.add(interval)
            self._publish(journal, interval)
            for gap in gaps:
                real.gap(gap)
            journal.commit()
            return summarize(journal, interval)

    def commit(self, items: Sequence[Item], also_look_at: Collection[str] = ()) -> ObserverError | None:
        """Gives each submission its answer. Returns what kept it from deciding any."""
        submissions = [item for item in items if isinstance(item, Submission)]
        try:
            with self.loaded() as real:
                if not real.journal.intervals:
                    raise Refused("the interval is sealed")
                # Half of the reserve is left for the seals.
                if (room := self.room.left()) < -self.room.reserve // 2:
                    self.lapses.note_unrecorded(len(items))
                    raise self.room.denial()
                self._record_lapses(real)
                commit = Commit(real, room)
                commit.run(items, also_look_at)
                if commit.left_unapplied or real.journal.tail_length >= self.loader.snapshot_due_at:
                    self.loader.snapshot(real)
                else:
                    self.loader.mark_applied(real.journal)
        except ObserverError as error:
            for submission in submissions:
                submission.answer = error
            return error
        finally:
            for submission in submissions:
                for content in submission.contents:
                    content.discard()
        return None

    def _record_lapses(self, real: RealTree) -> None:
        for gap in self.lapses.take():
            real.gap(gap)

    def standing(self, interval: str) -> Standing:
        with self.loaded() as real:
            return real.journal.standing(real.journal.intervals[interval])

    @contextmanager
    def recording(self) -> Iterator[Journal]:
        """A turn for records that change no file. They are durable when it ends."""
        with self.loaded() as real:
            yield real.journal
            if real.journal.intervals:
                real.journal.commit()
            elif real.journal.tail_length:
                self.loader.snapshot(real)

    def is_quick(self, submissions: Sequence[Submission]) -> bool:
        """Whether they are a few small writes over small files, with no snapshot due and nothing else to scan."""
        # A view's or a proxy's thread may have the turn.
        confined = (each.confinement for each in self.open_intervals.values() if each.confinement)
        if any(each.workspace == "view" or each.network == "proxy" for each in confined):
            return False
        if not self.loader.real or len(submissions) > _MAX_QUICK or not self.worker.is_quiet():
            return False
        journal, size = self.loader.real.journal, 0
        for submission in submissions:
            commitment = self.open_intervals.get(submission.interval)
            if not commitment or len(submission.operations) != 1 or not submission.contents:
                return False
            try:
                old = journal.tree.entry(join(commitment.prefix, submission.operations[0].path))
            except (Damaged, OSError, sqlite3.Error):
                return False
            size += max(submission.contents[0].size, old.size if old else 0)
        return size <= INLINE_BYTES and journal.tail_length + len(submissions) < self.loader.snapshot_due_at

    def save_scan(self) -> None:
        self.has_unsaved_scan = False
        with self.loaded() as real:
            self.loader.save_cache(real.journal)

    def poll(self) -> None:
        """Record what the watch has reported."""
        self.commit(())

    def seal(self, interval: str, lost: str = "") -> Summary:
        """`lost` says why a run did not reach its end. Sealing twice changes nothing."""
        # Should this fail, the recovery that follows seals a run.
        self._live_runs.discard(interval)
        with self.loaded() as real:
            if state := real.journal.intervals.get(interval):
                if lost:
                    real.gap(Gap("run-lost", detail=lost, interval=interval))
                observe(real, findings := self.loader.rescan())
                self._record_lapses(real)
                named = [path for gap in state.tally.gaps if gap.reason == "unobserved" for path in gap.paths]
                for gap in unscanned(interval, findings, named):
                    real.gap(gap)
                self._seal(real, interval)
            return summarize(real.journal, interval)

    def _seal(self, real: RealTree, interval: str) -> None:
        journal = real.journal
        state = journal.intervals[interval]
        self.worker.sync()
        journal.commit_seal(
            Seal(
                interval=interval,
                commitment=state.commitment_digest,
                time=clock.now(),
                chain=journal.chain.head,
                after_root=journal.tree.root,
                status=state.tally.status,
                tally=state.tally,
                does_not_assert=state.commitment.limits_of_claim,
            )
        )
        self.loader.stretch = 1
        self._publish(journal, interval)
        self.home.counters.add("sealed", state.tally.status)
        self._detach_if_idle(journal)

    def _detach_if_idle(self, journal: Journal) -> None:
        if not journal.intervals:
            self.worker.detach()
            process.give_back_memory()

    def describe(self, intervals: Sequence[str]) -> tuple[list[Summary], int]:
        """Those of `intervals` that this chain holds, and how far its journal can be read."""
        self.poll()
        with self.loaded() as real:
            journal = real.journal
            held = (interval for interval in intervals if journal.signed(Kind.COMMITMENT, interval))
            return [summarize(journal, interval) for interval in held], journal.end

    def readable(self) -> tuple[int, int, str]:
        """How far the journal can be read beside its writer, and the chain's length and root there."""
        self.poll()
        with self.loaded() as real:
            real.journal.flush_index()
            return real.journal.end, real.journal.chain.length, real.journal.tree.root

    @contextmanager
    def up_to_date(self, *, rescan: bool = True) -> Iterator[RealTree]:
        """A turn in which the recorded tree is the real one, and all of the journal can be read."""
        with self.loaded() as real:
            journal = real.journal
            if rescan:
                self._catch_up(real)
            try:
                if journal.intervals or not journal.tail_length:
                    journal.commit()
                    journal.flush_index()
                else:
                    self.loader.snapshot(real)
                yield real
            finally:
                journal.commit()
                self._detach_if_idle(journal)

    @contextmanager
    def at_rest(self) -> Iterator[RealTree]:
        """A turn in which a recovery would need no stored content, and all of the journal can be read."""
        with self.loaded() as real:
            if real.journal.tail_length:
                self.loader.snapshot(real)
            real.journal.flush_index()
            yield real

    def content(self, sha256: str) -> Stored:
        with self.loaded() as real:
            content, gone = real.journal.content(sha256), real.journal.why_gone(sha256)
        if gone:
            raise Refused(f"{sha256} is gone: it was {gone}")
        if content is None:
            raise Refused(f"{sha256} is not stored: the broker keeps only what it has written or replaced")
        return content

    def retire(self) -> None:
        """Set a damaged history aside and begin a new chain."""
        with suppress(Damaged):
            self.load()
            raise Refused(f"the history of {self.path} is intact, so there is nothing to retire")
        self._check_disk()
        if self.folder.exists():
            durable.rename(self.folder, self.folder.with_name(f"{self.folder.name}.retired-{secrets.token_hex(4)}"))
        with self.worker.turn():
            self.worker.detach()
        self.lapses.pulse.stop()
        self.open_intervals = {}
        Journal.create(self.folder, self.path, self.home.log.size, self.place.owner)

    def close(self) -> None:
        """Leave open intervals so that the next broker can tell this from a crash."""
        try:
            if self.loader.real and self.loader.real.journal.is_untouched():
                with self.loaded() as real:
                    if real.journal.intervals:
                        observe(real, self.loader.rescan())
                        self._record_lapses(real)
                        self.loader.snapshot(real, stopped=True)
                    self.loader.save_cache(real.journal)
        finally:
            self._is_closed = True
            self.loader.unload()
            self.lapses.pulse.stop()
            self.worker.close()
