"""Taking turns on one workspace. The blocking work runs in a thread, and cancellation never abandons it."""

from collections.abc import Callable
from itertools import accumulate, takewhile
from typing import TypeVar

import trio

from broker.keeper.commit import Submission
from broker.keeper.workspace import Workspace
from broker.protocol.replies import Result
from journal.errors import ObserverError

T = TypeVar("T")

# Each staged write holds a descriptor until it is applied.
_MAX_OPERATIONS_PER_COMMIT = 2000
# Lets a burst of events gather, and keeps the broker's own events from waking it for each write.
_WATCH_PAUSE_SECONDS = 0.05
_RECHECK_SECONDS = 1


async def in_own_thread(work: Callable[..., T], *arguments: object) -> T:
    """For a lane or a run, whose number is limited. In a shared pool, one user's stuck work would hold up all."""
    return await trio.to_thread.run_sync(work, *arguments, limiter=trio.CapacityLimiter(1))


class Lane:
    def __init__(self, workspace: Workspace) -> None:
        self.following = trio.CancelScope()
        self.workspace = workspace
        self._turn = trio.StrictFIFOLock()
        self._waiting: list[Submission] = []
        self.last_used = trio.current_time()
        self.tidying = trio.Lock()

    @property
    def is_idle(self) -> bool:
        return not self._turn.locked() and not self.tidying.locked() and not self.workspace.open_intervals

    async def call(self, work: Callable[..., T], *arguments: object) -> T:
        self.last_used = trio.current_time()
        with trio.CancelScope(shield=True):
            async with self._turn:
                return await in_own_thread(work, *arguments)
        raise AssertionError("a shielded scope is never cancelled")

    async def submit(self, submission: Submission, *, alone: bool = False) -> Result:
        """Whoever gets the turn commits all that is waiting, so no timer is needed to form groups.

        `alone` says that nobody else is writing through this broker. Waking a thread and being woken by it costs as
        much as the sync, so a quick commit then runs right here.
        """
        if alone and not self._turn.locked() and self.workspace.is_quick(submission):
            self.workspace.commit([submission])
        else:
            self._waiting.append(submission)
            with trio.CancelScope(shield=True):
                async with self._turn:
                    while submission.answer is None:
                        await in_own_thread(self.workspace.commit, self._take_group())
        if isinstance(submission.answer, ObserverError):
            raise submission.answer
        assert submission.answer
        return submission.answer

    def _take_group(self) -> list[Submission]:
        totals = accumulate(len(submission.operations) for submission in self._waiting)
        count = len(list(takewhile(lambda total: total <= _MAX_OPERATIONS_PER_COMMIT, totals)))
        group, self._waiting = self._waiting[:count], self._waiting[count:]
        return group

    async def follow_watch(self, idle_seconds: float) -> None:
        """Returns once the workspace has been idle for that long, or `following` is cancelled."""
        descriptor = self.workspace.worker.prompt_descriptor()
        with self.following:
            while not self.is_idle or trio.current_time() < self.last_used + idle_seconds:
                # Mounts, postponed files and a lost worker raise no event.
                with trio.move_on_after(_RECHECK_SECONDS):
                    await trio.lowlevel.wait_readable(descriptor)
                    await trio.sleep(_WATCH_PAUSE_SECONDS)
                if self.workspace.open_intervals:
                    await self.call(self.workspace.poll)
