"""The blocking client."""

import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from broker.protocol.framing import FrameBuffer
from broker.protocol.note_terms import Kind
from broker.protocol.replies import Result, Row, Summary, Welcome
from broker.protocol.requests import Format
from journal.errors import Unreachable
from observer.client import calls
from observer.client.changes import IntervalChanges
from observer.client.core import RECEIVE_BYTES, Call
from observer.client.dialing import dial
from observer.client.places import AnyPath, absolute

# `observer write` loads this file each time, and has no use for notes.
if TYPE_CHECKING:
    from observer.client.notes import Notes, Said

T = TypeVar("T")


class Client:
    """A connection to the broker at `address`, else at `OBSERVER_SOCKET`, else to the embedded one.

    It connects when it is first used, and again after a connection is lost. Threads may share it and take turns.
    """

    def __init__(self, address: str | None = None, *, start: bool = True) -> None:
        self._address = address
        self._start = start
        self._lock = threading.RLock()
        self._socket: socket.socket | None = None
        self._frames = FrameBuffer()
        self._welcome = Welcome(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def connect(self) -> Welcome:
        with self._lock:
            if not self._socket:
                try:
                    self._greet()
                except Unreachable:
                    # An idle broker can exit just as it is called.
                    self._greet()
            return self._welcome

    def _greet(self) -> None:
        self._socket, self._frames = dial(self._address, start=self._start), FrameBuffer()
        self._welcome = self.perform(calls.hello())

    def perform(self, call: Call[T], descriptors: Sequence[int] = ()) -> T:
        with self._lock:
            self.connect()
            assert self._socket
            try:
                return self._converse(self._socket, call, descriptors)
            finally:
                if not call.is_over:
                    self.close()

    def _converse(self, connection: socket.socket, call: Call[T], descriptors: Sequence[int]) -> T:
        # A broker that hangs up may have said why.
        with suppress(ConnectionError):
            for data in call.outgoing():
                sent = socket.send_fds(connection, [data], descriptors) if descriptors else 0
                connection.sendall(data[sent:], socket.MSG_NOSIGNAL)
        reply = call.incoming(self._frames)
        try:
            next(reply)
            while True:
                try:
                    received = connection.recv(RECEIVE_BYTES)
                except ConnectionError:
                    received = b""
                reply.send(received)
        except StopIteration as end:
            result: T = end.value
            return result

    def open(
        self,
        workspace: AnyPath = ".",
        *,
        name: str = "client",
        grants: Sequence[AnyPath] = (),
        **limits: Unpack[calls.Limits],
    ) -> "Interval":
        """Open an interval. Inside a run this gives the run's own, which only its launcher seals."""
        if (run := calls.own_run(self.connect(), workspace, limits)) and not grants:
            return Interval(self, *run, seals=False)
        summary = self.perform(calls.opening(workspace, name, limits, grants))
        return Interval(self, summary.workspace, summary.id)

    def resume(self, workspace: AnyPath = ".", interval: str = "") -> "Interval":
        """Go on with an interval that is open: the one named, else your latest on that workspace."""
        return Interval(self, absolute(workspace), interval)

    def log(self, workspace: AnyPath = ".", *, limit: int | None = None) -> list[Summary]:
        """The workspace's intervals, newest first."""
        summaries: list[Summary] = []
        self.perform(calls.listing(workspace, limit, summaries))
        return summaries

    def show(self, workspace: AnyPath = ".", interval: str = "") -> tuple[Summary, list[Row]]:
        rows: list[Row] = []
        return self.perform(calls.showing(workspace, interval, calls.lines_of(Row, rows.append))), rows

    def notes(self, workspace: AnyPath = ".", interval: str = "") -> "Notes":
        """What an interval's agent has said of itself."""
        from observer.client.notes import Listing

        listing = Listing(workspace, interval)
        return listing.notes(self.perform(listing.call))

    def export(
        self,
        write: Callable[[bytes], object],
        workspace: AnyPath = ".",
        interval: str = "",
        *,
        format: Format = "bundle",
        contents: bool = False,
        since: Sequence[int] = (),
    ) -> Summary:
        """Hand a sealed interval's bundle, or its signed statements, to `write`, piece by piece."""
        return self.perform(calls.exporting(workspace, interval, write, contents, since, format))


class Interval(IntervalChanges[Result]):
    """Leaving the block seals it. `summary` then holds the result."""

    def __init__(self, client: Client, workspace: str, interval: str, *, seals: bool = True) -> None:
        super().__init__(workspace, interval, client.perform)
        self._client = client
        self._seals = seals
        self.summary: Summary | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._seals and not self.summary:
            self.seal()

    def note(self, kind: Kind | None = None, **said: "Unpack[Said]") -> None:
        """Say something of yourself. It makes no record, and has no authority."""
        from observer.client.notes import adding

        self._client.perform(adding(self.workspace, self.id, kind, said))

    def seal(self) -> Summary:
        self.summary = self._client.perform(calls.sealing(self.workspace, self.id))
        return self.summary
