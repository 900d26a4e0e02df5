"""What a view has once its interval is open: its parts, and when it commits and takes in others' changes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from broker.seam import Recorder
from broker.view.files import Files
from broker.view.kernel import Kernel
from broker.view.names import Names
from broker.view.outbox import Outbox
from broker.view.requests import Lookups, Operations
from broker.view.updates import Updates
from broker.view.versions import Versions
from broker.worker.local import Listener, LocalWorker
from broker.worker.sharing import Reservations
from journal.intervals import Commitment
from journal.paths import below, split
from journal.records import Peer

_IDLE_COMMIT_SECONDS = 0.01
# Another view wakes this one when it lets go. The host does not.
RETRY_SECONDS = 0.02


class Mediation:
    def __init__(
        self,
        lookups: Lookups,
        kernel: Kernel,
        owner: Peer,
        worker: LocalWorker,
        recorder: Recorder,
        commitment: Commitment,
        spool: Path,
        hurry: Callable[[], None],
    ) -> None:
        self._worker, self._nodes, self._prefix = worker, lookups.nodes, commitment.prefix
        self._outbox = Outbox(recorder, commitment)
        with worker.turn():
            self._nodes.activate(worker, commitment.prefix, self._outbox.rules.hide)
            self._reservations = Reservations(commitment.interval, hurry)
            worker.sharing.views = [*worker.sharing.views, self._reservations]
        self.updates = Updates(self._nodes, self._outbox, worker, commitment, self._reservations, self._has_news)
        versions = self._versions = Versions(self._nodes, self._outbox, self.updates, worker, spool, self._take_in_all)
        files = Files(self._nodes, self._outbox, self.updates, versions, may_bypass_cache=lookups.maps_uncached_files)
        names = Names(self._nodes, self._outbox, files, versions, self.updates)
        self.operations = Operations(lookups, files, versions, names, kernel, owner, self._space)
        # Folders and names that others have changed. It is touched only in the worker's turn.
        self.news: list[tuple[str, str | None]] = []
        # Another run waits for what this one has yet to commit.
        self.is_hurried = False

    def put_off(self, unique: int, request: bytes) -> None:
        self.operations.waiting[unique] = request
        self._worker.sharing.sleepers[self._reservations] = None

    def _has_news(self, real: str) -> bool:
        return split(real) in self.news

    def _take_in_all(self) -> None:
        self._look()
        if self.news:
            self.catch_up()

    def _space(self) -> os.statvfs_result:
        with self._worker.enter("") as top:
            return os.statvfs(top)

    def patience(self) -> float | None:
        """How long nothing needs doing if no request comes."""
        if self._outbox.due is not None or self._versions.has_leftovers:
            return _IDLE_COMMIT_SECONDS
        if self._reservations.exclusive and not self._versions.unfinished:
            return _IDLE_COMMIT_SECONDS
        if self.operations.waiting:
            return RETRY_SECONDS
        if self._versions.due is not None:
            return max(0, self._versions.due - time.monotonic())
        return self._nodes.rewrites.patience()

    def after_request(self) -> None:
        due = self._outbox.due
        due = self._versions.due if due is None else due
        if (
            (due is not None and time.monotonic() >= due)
            or self._outbox.doubts
            or (self.is_hurried and self._outbox.due)
        ):
            self._commit()

    def attend(self, *, prompted: bool, idle: bool) -> None:
        if prompted:
            self._look()
        if self.news:
            self.catch_up()
        elif idle or (self.is_hurried and self._outbox.due):
            self._commit()

    def _commit(self) -> None:
        self.is_hurried = False
        self._versions.finish_overdue()
        self._versions.settle()
        self.updates.release(self._versions.unfinished)
        if self._worker.has_prompts:
            self._look()

    def _look(self) -> None:
        with self._worker.turn():
            # The kernel must stop answering from its cache now, and not after the sync that the record takes.
            for real in (prompts := self._worker.prompts()):
                if path := below(self._prefix, real):
                    self._nodes.suspect(path)
            if prompts or self._worker.has_prompts:
                self._outbox.recorder.look(())

    def catch_up(self) -> None:
        with self._worker.turn():
            self._versions.settle()
            news, self.news = self.news, []
            self._versions.backing.refresh(
                [(folder, name) for real, name in news if (folder := below(self._prefix, real)) is not None]
            )

    def finish(self) -> None:
        self._versions.finish_all()
        self._outbox.flush()

    def close(self, listener: Listener) -> None:
        with self._worker.turn(), suppress(ValueError):
            self._worker.sharing.views = [view for view in self._worker.sharing.views if view is not self._reservations]
            self._worker.listeners.remove(listener)
        self._versions.close()
        self._nodes.clear()
