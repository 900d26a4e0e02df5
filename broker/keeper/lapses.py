"""Spans of time in which the broker could not record. Each becomes a named gap as soon as it can again."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from broker.pulse import Pulse
from broker.seam import WorkerLost
from journal import clock
from journal.records import Gap, GapReason
from journal.storage.durable import SyncFailed


class Lapses:
    def __init__(self, folder: Path) -> None:
        self._marker = folder / "sync-failed"
        self.pulse = Pulse()
        # Once it is set, nothing more is acknowledged.
        self.sync_failure = ""
        self._failure: tuple[GapReason, str] | None = None
        self._unrecorded, self._unrecorded_since = 0, ""

    @property
    def problem(self) -> str:
        """What keeps the workspace from being served right now."""
        return self.sync_failure or (self._failure[1] if self._failure else "")

    def note_failure(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or str(error)
        if isinstance(error, SyncFailed):
            self.sync_failure = f"a sync failed ({cause})"
            # If the disk loses this too, the gap is a plain crash.
            with suppress(OSError):
                self._marker.touch()
        is_storage = isinstance(error, OSError) or type(error).__module__ == "sqlite3"
        self._failure = self._failure or (
            ("storage-failed", f"the disk failed: {cause}")
            if is_storage
            else ("crash", cause if isinstance(error, WorkerLost) else "the broker failed, and began again")
        )

    def note_unrecorded(self, count: int) -> None:
        self._unrecorded += count
        self._unrecorded_since = self._unrecorded_since or (clock.now() if count else "")

    def downtime(self, since: str, *, crashed: bool) -> Gap:
        """For a journal that was opened with intervals under way."""
        if self._marker.exists():
            return Gap("sync-failed", detail="a sync failed, and nothing more was acknowledged", since=since)
        if self._failure:
            return Gap(self._failure[0], detail=self._failure[1], since=since)
        detail = "the broker ended without finishing" if crashed else "the broker was stopped and did not watch"
        return Gap("crash" if crashed else "stopped", detail=detail, since=since)

    def end_downtime(self) -> None:
        self._marker.unlink(missing_ok=True)
        self._failure = None

    def take(self) -> Iterator[Gap]:
        for stall in self.pulse.take_stalls():
            yield Gap(stall.reason, detail=stall.detail, since=stall.since)
        if self._unrecorded:
            detail = f"there was no room to record {self._unrecorded} requests, reads or connections"
            yield Gap("no-room", detail=detail, since=self._unrecorded_since)
            self._unrecorded, self._unrecorded_since = 0, ""
