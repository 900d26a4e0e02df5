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
from broker.view.kernel import Kernel, Unmounted
from broker.view.mediation import RETRY_SECONDS, Mediation
from broker.view.node import Later
from broker.view.nodes import Nodes
from broker.view.requests import Handler, Lookups
from broker.worker.local import LocalWorker
from journal.intervals import Commitment
from journal.records import Peer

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
        self._mediation: Mediation | None = None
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
            self._mediation = Mediation(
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
                        request[_OPCODE_AT] in _MAY_UNLOCK or time.monotonic() > self._retried + RETRY_SECONDS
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
