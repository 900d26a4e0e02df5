"""Blocking work, off the event loop."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

import trio

T = TypeVar("T")

_INSTANT_SECONDS = 0.003


async def in_own_thread(work: Callable[..., T], *arguments: object) -> T:
    """For a lane or a run, whose number is limited. In a shared pool, one user's stuck work would hold up all."""
    return await trio.to_thread.run_sync(work, *arguments, limiter=trio.CapacityLimiter(1))


class _Helper:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.failures: SimpleQueue[BaseException | None] = SimpleQueue()
        threading.Thread(target=self._run, name="helper", daemon=True).start()

    def _run(self) -> None:
        while job := self.jobs.get():
            failure = None
            try:
                job()
            except BaseException as error:
                failure = error
            del job
            self.failures.put(failure)


_idle: list[_Helper] = []


async def briefly_in_thread(job: Callable[[], object]) -> None:
    """The event loop waits for an instant, which is quicker than being woken, and only then goes on without it."""
    helper = _idle.pop() if _idle else _Helper()
    helper.jobs.put(job)
    try:
        failure = helper.failures.get(timeout=_INSTANT_SECONDS)
    except Empty:
        with trio.CancelScope(shield=True):
            failure = await in_own_thread(helper.failures.get)
    if _idle:
        helper.jobs.put(None)
    else:
        _idle.append(helper)
    if failure:
        raise failure
