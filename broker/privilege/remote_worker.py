"""One workspace's worker in another process, as the keeper calls it."""

import os
import select
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Protocol

from broker.privilege import calls
from broker.privilege.channel import Channel
from broker.protocol.replies import Progress
from broker.seam import Applied, Aside, Descriptor, Findings, Sighting, Step, WorkerLost

_tokens = count()


class _Side(Protocol):
    def open(self, purpose: calls.Purpose, protocol: type) -> Channel: ...

    def ask(self, question: str, *arguments: object) -> Any: ...

    def count_files(self, holder: object, files: int) -> None: ...


class RemoteWorker:
    """See `broker.seam.Worker`.

    A view's thread takes the worker's turn over there and then calls the keeper, whose thread for that view asks on
    the view's own channel. All other threads share the main channel, and take that turn only while there are views.
    """

    def __init__(self, side: _Side, workspace: str) -> None:
        self._side, self._workspace = side, workspace
        self._main: Channel | None = None
        self._views: set[Channel] = set()
        self._here = threading.local()
        # In this order, with the worker's own turn between them. The keeper's state never rests on the worker's lock.
        self._main_lock, self._state_lock = threading.RLock(), threading.RLock()
        # It stays the same while workers come and go.
        self._prompt = select.epoll()
        self._watch = self._token = self._ticket = -1
        self._was_replaced = False

    def _connect(self) -> Channel:
        self._main, self._token, self._ticket = self._side.open("workspace", calls.WorkspaceCalls), next(_tokens), -1
        self._watch = self._main.call("begin", self._token, self._workspace)
        self._prompt.register(self._watch, select.EPOLLIN)
        return self._main

    def _disconnect(self) -> None:
        for channel in list(self._views):
            channel.hang_up()
        if self._watch >= 0:
            with suppress(OSError):
                self._prompt.unregister(self._watch)
            os.close(self._watch)
        if self._main:
            self._main.close()
        self._side.count_files(self, 0)
        self._main, self._watch, self._was_replaced = None, -1, True

    def _view_channel(self) -> Channel | None:
        return getattr(self._here, "channel", None)

    def _call(self, name: str, *arguments: object) -> Any:
        view = self._view_channel()
        try:
            return (view or self._main or self._connect()).call(name, *arguments)
        except WorkerLost:
            if not view:
                self._disconnect()
            elif self._main:
                # Another thread may be waiting on it, and closes it.
                self._main.hang_up()
            raise

    def _notify(self, name: str, *arguments: object) -> None:
        """A worker that is gone has nothing to be told."""
        if channel := self._view_channel() or self._main:
            channel.notify(name, *arguments)

    def add_view(self, channel: Channel) -> int:
        with self._main_lock:
            self._views.add(channel)
            return self._token

    def answer_view(self, channel: Channel) -> None:
        self._here.channel = channel
        channel.answer_all()
        self._views.discard(channel)

    @contextmanager
    def turn(self) -> Iterator[None]:
        if self._view_channel():
            with self._state_lock:
                yield
            return
        with self._main_lock:
            main, is_shared = self._main, bool(self._views)
            if main and not self._take_turn(main, is_shared):
                with self._state_lock:
                    self._disconnect()
            try:
                with self._state_lock:
                    yield
            finally:
                if self._main:
                    if is_shared and self._main is main:
                        self._main.notify("end_turn")
                    with suppress(WorkerLost):
                        self._main.flush()

    @staticmethod
    def _take_turn(main: Channel, is_shared: bool) -> bool:
        """False if the worker is gone."""
        if not is_shared:
            return not main.has_news()
        with suppress(WorkerLost):
            main.call("take_turn")
            return True
        return False

    def was_replaced(self) -> bool:
        was_replaced, self._was_replaced = self._was_replaced, False
        return was_replaced

    def hashed(self) -> Progress:
        with suppress(WorkerLost):
            progress: Progress = self._side.ask("hashed", self._token)
            return progress
        return Progress()

    def prompt_descriptor(self) -> int:
        return self._prompt.fileno()

    def attach(self) -> None:
        self._call("attach")

    def detach(self) -> None:
        self._notify("detach")

    def close(self) -> None:
        with self._main_lock, self._state_lock:
            self._disconnect()
            self._prompt.close()

    def is_in_place(self) -> bool:
        return bool(self._call("is_in_place"))

    def is_quiet(self) -> bool:
        """The event loop asks this, and must never wait for a user's process."""
        return False

    def rescan(self, *, complete: bool) -> Findings:
        findings: Findings = self._call("rescan", complete)
        if complete:
            self._side.count_files(self, sum(len(listing.entries) for listing in findings.listings))
        return findings

    def look(self, paths: Collection[str]) -> Findings:
        findings: Findings = self._call("look", list(paths))
        return findings

    def survey(self) -> Findings:
        findings: Findings = self._call("survey")
        return findings

    def distrust(self, path: str) -> None:
        self._notify("distrust", path)

    def sight(self, path: str) -> Sighting | None:
        sighting: Sighting | None = self._call("sight", path)
        return sighting

    def read(self, path: str) -> Descriptor:
        return Descriptor(self._call("read", path))

    def stage(self, steps: Sequence[Step], modified_ns: int, *, later: bool = False) -> int:
        if later:
            self._notify("stage", steps, modified_ns, later)
        self._ticket = self._ticket + 1 if later else self._call("stage", steps, modified_ns, later)
        return self._ticket

    def stage_more(self, ticket: int, steps: Sequence[Step]) -> None:
        self._call("stage_more", ticket, steps)

    def unstage(self, ticket: int) -> None:
        self._notify("unstage", ticket)

    def apply(self, tickets: Sequence[int]) -> list[Applied]:
        applied: list[Applied] = self._call("apply", tickets)
        return applied

    def abandon(self) -> None:
        self._notify("abandon")

    def leftovers(self) -> list[Aside]:
        asides: list[Aside] = self._call("leftovers")
        return asides

    def discard(self, aside: Aside) -> None:
        self._call("discard", aside)

    def sync(self) -> None:
        self._call("sync")

    def dump_cache(self) -> bytes | None:
        cache: bytes | None = self._call("dump_cache")
        return cache

    def load_cache(self, data: bytes) -> bool:
        return bool(self._call("load_cache", data))
