"""Bringing a journal, the real tree and the worker's cache into step, and leaving them so that a recovery is short."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import structlog

from broker.keeper import recovery
from broker.keeper.findings import observe
from broker.keeper.lapses import Lapses
from broker.keeper.real_tree import RealTree
from broker.seam import Findings, Worker
from journal.records import Gap
from journal.storage.journal import Journal

# Bounds what a recovery replays, and how much of the real tree is not yet synced.
SNAPSHOT_EVERY = 4096
# Changes that are spread over a large tree each leave a node of their own to store. Rarer snapshots share them.
_NODES_PER_STRETCH, _MAX_STRETCH = 1024, 8

log = structlog.get_logger()


class Loader:
    def __init__(self, folder: Path, worker: Worker) -> None:
        self._folder, self._worker = folder, worker
        self.real: RealTree | None = None
        self._mark: recovery.AppliedMark | None = None
        # Whether the worker's cache describes the recorded tree, so that a scan need report only differences.
        self.is_in_step = False
        self.stretch = 1

    @property
    def snapshot_due_at(self) -> int:
        """That many changes after the last one. Recovery follows each of them through each folder's rename."""
        return SNAPSHOT_EVERY * (self.stretch if self.real and not self.real.journal.tail_moves_folders else 1)

    def unload(self) -> None:
        self._worker.abandon()
        self.is_in_step = False
        if self.real:
            self.real.journal.close()
        if self._mark:
            self._mark.close()
        self.real = self._mark = None

    def load(self, real: RealTree, *, with_cache: bool) -> int:
        """Returns how many bytes stood after the journal's last commit."""
        self.real, journal = real, real.journal
        cut = journal.resume()
        self._mark = recovery.AppliedMark(self._folder / "applied")
        # A power cut may have kept a file's new bytes and lost its new times, which then vouch for nothing.
        if with_cache and (self._mark.get() or journal.was_stopped or not journal.intervals):
            with suppress(FileNotFoundError):
                root, _, cache = (self._folder / "stat-cache").read_bytes().partition(b"\n")
                self.is_in_step = self._worker.load_cache(cache) and root == journal.tree.root.encode()
        return cut

    def recover(self, real: RealTree, cut: int, lapses: Lapses, live_runs: Collection[str]) -> list[str]:
        """Record what was missed, and redo what was lost. Returns the open intervals that cannot go on."""
        journal, path = real.journal, real.journal.header.workspace
        was_cut, ended = bool(cut or journal.shrank), list[str]()
        if was_cut:
            detail = (
                "committed frames are gone" if journal.shrank else f"{cut} bytes after the last commit were set aside"
            )
            real.gap(Gap("journal-cut", detail=detail))
            log.warning("journal_cut", workspace=path, detail=detail)
        if journal.intervals:
            crashed = bool(was_cut or journal.tail or not journal.was_stopped)
            log.warning("recovering", workspace=path, crashed=crashed, intervals=list(journal.intervals))
            since = journal.tail[-1][1].time if journal.tail else journal.snapshot_time
            real.gap(lapses.downtime(since, crashed=crashed))
            ended = list(journal.intervals)
            if self._catch_up(real, crashed=crashed):
                runs = (interval for interval, state in journal.intervals.items() if state.commitment.confinement)
                ended = [interval for interval in runs if interval not in live_runs]
        if was_cut or journal.intervals:
            self.snapshot(real)
        return ended

    def _catch_up(self, real: RealTree, *, crashed: bool) -> bool:
        """False if the workspace is gone."""
        assert self._mark
        try:
            self._worker.attach()
        except OSError as error:
            real.gap(Gap("unobserved", paths=(".",), detail=f"the workspace cannot be opened: {error.strerror}"))
            return False
        if crashed:
            self.is_in_step = False
            recovery.replay(real, self._mark.get())
        findings = self.rescan()
        # Changes that were applied before the crash have moved change times that the saved cache does not know.
        for listing in findings.listings if crashed else ():
            listing.touched = []
        observe(real, findings)
        return True

    def save_cache(self, journal: Journal) -> None:
        if self.is_in_step and (cache := self._worker.dump_cache()):
            # It checks itself when it is loaded, and losing it costs only time.
            with suppress(OSError):
                (self._folder / "stat-cache").write_bytes(journal.tree.root.encode() + b"\n" + cache)

    def rescan(self) -> Findings:
        complete, self.is_in_step = not self.is_in_step, True
        return self._worker.rescan(complete=complete)

    def snapshot(self, real: RealTree, *, stopped: bool = False) -> None:
        self._worker.sync()
        nodes = real.journal.commit_snapshot(stopped=stopped)
        self.stretch = min(1 + nodes // _NODES_PER_STRETCH, _MAX_STRETCH)
        self.mark_applied(real.journal)

    def mark_applied(self, journal: Journal) -> None:
        assert self._mark
        self._mark.set(journal.end)
