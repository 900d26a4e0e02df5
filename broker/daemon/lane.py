"""Taking turns on one workspace. The blocking work runs in a thread, and cancellation never abandons it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, NamedTuple, TypeVar

import trio

from broker.daemon.threads import briefly_in_thread, in_own_thread
from broker.keeper.commit import Submission
from broker.keeper.workspace import Workspace
from broker.protocol.replies import Result
from journal.errors import ObserverError, OutcomeUnknown

T = TypeVar("T")

# Each staged write holds a descriptor until it is applied.
_MAX_OPERATIONS_PER_COMMIT = 2000
# Lets a burst of events gather, and keeps the broker's own events from waking it for each write.
_WATCH_PAUSE_SECONDS = 0.05
_RECHECK_SECONDS = 1


class _Group(NamedTuple):
    submissions: list[Submission]
    committed: trio.Event


def _parts_of(submissions: list[Submission]) -> Iterator[list[Submission]]:
    part, operations = list[Submission](), 0
    for submission in submissions:
        if part and operations + len(submission.operations) > _MAX_OPERATIONS_PER_COMMIT:
            yield part
            part, operations = [], 0
        part.append(submission)
        operations += len(submission.operations)
    yield part


class Lane:
    _last_to_commit: ClassVar[int] = 0

    def __init__(self, workspace: Workspace) -> None:
        self.following = trio.CancelScope()
        self._watching = trio.CancelScope()
        self.workspace = workspace
        self._turn = trio.StrictFIFOLock()
        self._gathering: _Group | None = None
        self.last_used = trio.current_time()
        self.tidying = trio.Lock()

    @property
    def is_idle(self) -> bool:
        return not self._turn.locked() and not self.tidying.locked() and not self.workspace.open_intervals

    async def call(self, work: Callable[..., T], *arguments: object) -> T:
        self.last_used = trio.current_time()
        with trio.CancelScope(shield=True):
            async with self._turn:
                self._watching.deadline = min(self._watching.deadline, self.last_used + _RECHECK_SECONDS)
                return await in_own_thread(work, *arguments)
        raise AssertionError("a shielded scope is never cancelled")

    async def submit(self, submission: Submission, *, alone: bool = False) -> Result:
        """`alone` says that nobody else is writing through this broker."""
        if not alone or self._turn.locked():
            with trio.CancelScope(shield=True):
                await self._join_group(submission)
        elif self.workspace.is_quick([submission]):
            self.workspace.commit([submission])
        else:
            self._turn.acquire_nowait()
            try:
                await briefly_in_thread(partial(self.workspace.commit, [submission]))
            finally:
                self._turn.release()
        if isinstance(submission.answer, ObserverError):
            raise submission.answer
        if submission.answer is None:
            raise OutcomeUnknown("the broker failed while it committed this request: see `observer show`")
        return submission.answer

    async def _join_group(self, submission: Submission) -> None:
        """The first one waits for the turn and then commits all who have joined, so no timer is needed."""
        if group := self._gathering:
            group.submissions.append(submission)
            await group.committed.wait()
            return
        group = self._gathering = _Group([submission], trio.Event())
        try:
            async with self._turn:
                self._gathering = None
                for part in _parts_of(group.submissions):
                    # A thread would fight this one for the interpreter. It pays only where syncs can overlap.
                    is_only_lane, Lane._last_to_commit = Lane._last_to_commit == id(self), id(self)
                    if is_only_lane and self.workspace.is_quick(part):
                        self.workspace.commit(part)
                    else:
                        await in_own_thread(self.workspace.commit, part)
        finally:
            group.committed.set()

    async def follow_watch(self, idle_seconds: float) -> None:
        """Returns once the workspace has been idle for that long, or `following` is cancelled."""
        descriptor = self.workspace.worker.prompt_descriptor()
        with self.following:
            while not self.is_idle or trio.current_time() < self.last_used + idle_seconds:
                # Mounts, postponed files and a lost worker raise no event.
                recheck = self.last_used + idle_seconds if self.is_idle else trio.current_time() + _RECHECK_SECONDS
                with trio.move_on_at(recheck) as self._watching:
                    await trio.lowlevel.wait_readable(descriptor)
                    await trio.sleep(_WATCH_PAUSE_SECONDS)
                if self.workspace.open_intervals:
                    await self.call(self.workspace.poll)
