"""One view's thread. It answers the kernel, commits in the pauses, and takes in what others have changed."""

import errno
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import structlog

from broker.awake import stay_awake_for
from broker.seam import Recorder, Worker
from broker.view import wire
from broker.view.files import Files
from broker.view.kernel import Kernel, Unmounted
from broker.view.names import Names
from broker.view.node import Later
from broker.view.nodes import Nodes
from broker.view.outbox import Outbox
from broker.view.requests import Handler, Lookups, Operations
from broker.view.updates import Updates
from broker.worker.local import Listener, LocalWorker
from broker.worker.sharing import Reservations
from journal.intervals import Commitment
from journal.paths import below, split
from journal.records import Peer

_IDLE_COMMIT_SECONDS = 0.01
# Another view wakes this one when it lets go. The host does not.
_RETRY_SECONDS = 0.02
# A busy agent must not keep a request by socket waiting for ever.
_MOST_CAUGHT_UP = 4096
_ASKS_NOTHING = frozenset((wire.Opcode.WRITE, wire.Opcode.SETATTR, wire.Opcode.RELEASE, wire.Opcode.FORGET))
# The opcode's low byte, which tells these apart.
_OPCODE_AT = 4 if sys.byteorder == "little" else 7
_MAY_UNLOCK = frozenset((wire.Opcode.SETLK, wire.Opcode.SETLKW, wire.Opcode.FLUSH, wire.Opcode.RELEASE))
_NO_REPLY = (wire.Opcode.FORGET, wire.Opcode.BATCH_FORGET, wire.Opcode.INTERRUPT)

log = structlog.get_logger()


class View:
    """See `broker.seam.MountedView`. It owns the descriptor `device`. Its methods are for other threads, and block."""

    _last_to_answer = 0

    def __init__(self, device: int, owner: Peer, mount_points: list[str], spool: Path) -> None:
        os.set_blocking(device, False)
        self._kernel = Kernel(device)
        self._owner, self._spool = owner, spool
        self._lookups = Lookups(Nodes(self._kernel, mount_points), owner)
        self._handlers: dict[int, Handler] = self._lookups.handlers
        self._unknown, self._retried = errno.EACCES, 0.0
        self._mediation: _Mediation | None = None
        self._errands: deque[Callable[[], None]] = deque()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK)
        self._poll = select.poll()
        for fd in (device, self._wake):
            self._poll.register(fd, select.POLLIN)
        self._is_stopping, self._waking = False, threading.Lock()
        # Why something that the agent was told may not have been recorded.
        self._failure = ""
        self._thread = threading.Thread(target=self._run, name="view", daemon=True)
        self._thread.start()

    def _ask(self, errand: Callable[[], None]) -> None:
        self._errands.append(errand)
        os.eventfd_write(self._wake, 1)

    def activate(self, worker: Worker, recorder: Recorder, commitment: Commitment) -> None:
        assert isinstance(worker, LocalWorker)
        spool = self._spool

        def begin() -> None:
            self._mediation = _Mediation(
                self._lookups, self._kernel, self._owner, worker, recorder, commitment, spool, self._hurry
            )
            self._handlers, self._unknown = self._mediation.operations.handlers, errno.ENOSYS
            self._poll.register(worker.prompt_descriptor(), select.POLLIN)
            with worker.turn():
                worker.listeners.append(self._hear)

        self._ask(begin)

    def _hurry(self) -> None:
        # Another view may call just as this one ends.
        with self._waking:
            if self._mediation and not self._is_stopping:
                self._mediation.is_hurried = True
                os.eventfd_write(self._wake, 1)

    def _hear(self, changed: Sequence[tuple[str, str | None]], by_broker: bool) -> None:
        assert self._mediation
        if not (by_broker and threading.current_thread() is self._thread):
            self._mediation.news += changed
            os.eventfd_write(self._wake, 1)

    def settle(self, peer: Peer, asked: list[str], written: dict[str, str | None]) -> dict[str, str]:
        done, basis = threading.Event(), dict[str, str]()

        def errand() -> None:
            # The kernel tells of a close only after it has returned, so that may still be waiting.
            for request in islice(iter(self._kernel.receive, b""), _MOST_CAUGHT_UP):
                self._answer(request)
            if self._mediation:
                self._mediation.catch_up()
                self._mediation.updates.wrote_at(written)
                basis.update(self._mediation.updates.basis_at(asked, peer))
            self._kernel.once_dropped(done.set)

        self._ask(errand)
        while not done.wait(0.1) and self._thread.is_alive():
            pass
        return basis

    def stop(self) -> str:
        """From then on, every use of the mount fails."""
        self._ask(lambda: setattr(self, "_is_stopping", True))
        self._thread.join()
        with self._waking:
            self._is_stopping = True
            os.close(self._wake)
        return self._failure

    def _run(self) -> None:
        try:
            with suppress(Unmounted):
                self._serve()
            if self._mediation:
                self._mediation.finish()
        except Exception as error:
            log.exception("view_failed")
            self._failure = f"the view failed: {error}"
        finally:
            if self._mediation:
                self._mediation.close(self._hear)
            self._refuse_until_closed()

    def _refuse_until_closed(self) -> None:
        # The notifier may be waiting for a lock that a request holds.
        self._kernel.close()
        while not self._kernel.is_closed:
            with suppress(OSError, Unmounted):
                if request := self._kernel.receive():
                    self._kernel.reply(wire.IN_HEADER.unpack_from(request)[2], error=errno.ENOTCONN)
            time.sleep(0.0002)
        os.close(self._kernel.device)

    def _serve(self) -> None:
        poll, receive = self._poll.poll, self._kernel.receive
        only_a_request = [(self._kernel.device, select.POLLIN)]
        is_alone = False
        while not self._is_stopping:
            events, request, mediation = poll(0), b"", self._mediation
            if not events:
                if not (is_alone and (request := stay_awake_for(receive))):
                    patience = mediation.patience() if mediation else None
                    events = poll(None if patience is None else patience * 1000)
                elif request[_OPCODE_AT] not in _ASKS_NOTHING:
                    # What somebody did before this request must show in its answer.
                    events = poll(0)
            if events != only_a_request and (events or not request):
                self._attend({fd for fd, _ in events}, holds_a_request=bool(request))
            if request := request or receive():
                # Staying awake would keep the interpreter from the other views' threads.
                is_alone, View._last_to_answer = View._last_to_answer == id(self), id(self)
                self._answer(request)
                if mediation:
                    mediation.after_request()
                    if mediation.operations.waiting and (
                        request[_OPCODE_AT] in _MAY_UNLOCK or time.monotonic() > self._retried + _RETRY_SECONDS
                    ):
                        self._retry(mediation.operations.waiting)

    def _attend(self, ready: set[int], *, holds_a_request: bool) -> None:
        # An errand may answer requests, and none may overtake the one at hand.
        if self._wake in ready and not holds_a_request:
            os.eventfd_read(self._wake)
        while self._errands and not holds_a_request:
            self._errands.popleft()()
        if self._mediation:
            self._mediation.attend(prompted=bool(ready - {self._wake, self._kernel.device}), idle=not ready)
            self._retry(self._mediation.operations.waiting)

    def _retry(self, waiting: dict[int, bytes]) -> None:
        self._retried = time.monotonic()
        for unique in list(waiting):
            self._answer(waiting.pop(unique))

    def _answer(self, request: bytes) -> None:
        _, opcode, unique, number, thread = wire.IN_HEADER.unpack_from(request)
        handler, nodes = self._handlers.get(opcode), self._lookups.nodes
        node = nodes.by_id.get(number) if number else nodes.top
        try:
            if handler is None or node is None:
                if opcode not in _NO_REPLY:
                    self._kernel.reply(unique, error=errno.ESTALE if handler else self._unknown)
            elif (payload := handler(node, unique, thread, request[wire.IN_HEADER.size :])) is not None:
                self._kernel.reply(unique, payload)
        except OSError as error:
            self._kernel.reply(unique, error=error.errno or errno.EIO)
        except Later:
            assert self._mediation
            self._mediation.put_off(unique, request)


class _Mediation:
    """What a view has once its interval is open."""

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
        self._files = Files(
            self._nodes,
            self._outbox,
            self.updates,
            worker,
            spool,
            self._take_in_all,
            may_bypass_cache=lookups.maps_uncached_files,
        )
        names = Names(self._nodes, self._outbox, self._files, self.updates)
        self.operations = Operations(lookups, self._files, names, kernel, owner, self._space)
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
        if self._outbox.due is not None or self._files.has_leftovers:
            return _IDLE_COMMIT_SECONDS
        if self._reservations.exclusive and not self._files.unfinished:
            return _IDLE_COMMIT_SECONDS
        if self.operations.waiting:
            return _RETRY_SECONDS
        if self._files.due is not None:
            return max(0, self._files.due - time.monotonic())
        return self._nodes.rewrites.patience()

    def after_request(self) -> None:
        due = self._outbox.due
        due = self._files.due if due is None else due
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
        self._files.finish_overdue()
        self._files.settle()
        self.updates.release(self._files.unfinished)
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
            self._files.settle()
            news, self.news = self.news, []
            self._files.backing.refresh(
                [(folder, name) for real, name in news if (folder := below(self._prefix, real)) is not None]
            )

    def finish(self) -> None:
        self._files.finish_all()
        self._outbox.flush()

    def close(self, listener: Listener) -> None:
        with self._worker.turn(), suppress(ValueError):
            self._worker.sharing.views = [view for view in self._worker.sharing.views if view is not self._reservations]
            self._worker.listeners.remove(listener)
        self._files.close()
        self._nodes.clear()
