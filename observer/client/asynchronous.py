"""The trio client. It mirrors the blocking one."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Self, TypeVar, Unpack

import trio

from broker.protocol.framing import FrameBuffer
from broker.protocol.note_terms import Kind
from broker.protocol.replies import Result, Row, Summary, Welcome
from broker.protocol.requests import Format
from journal.errors import Unreachable
from observer.client import calls
from observer.client.changes import IntervalChanges
from observer.client.core import RECEIVE_BYTES, Call
from observer.client.dialing import dial
from observer.client.notes import Listing, Notes, Said, adding
from observer.client.places import AnyPath, absolute

T = TypeVar("T")


class AsyncClient:
    """Tasks may share it and take turns. For writes in parallel, give each task its own."""

    def __init__(self, address: str | None = None, *, start: bool = True) -> None:
        self._dial = partial(dial, address, start=start)
        self._lock = trio.Lock()
        self._stream: trio.SocketStream | None = None
        self._frames = FrameBuffer()
        self._welcome = Welcome(0)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._stream:
            self._stream.socket.close()
        self._stream = None

    async def connect(self) -> Welcome:
        async with self._lock:
            await self._ensure_connected()
            return self._welcome

    async def _ensure_connected(self) -> None:
        if not self._stream:
            try:
                await self._greet()
            except Unreachable:
                await self._greet()

    async def _greet(self) -> None:
        connection = await trio.to_thread.run_sync(self._dial)
        self._stream, self._frames = trio.SocketStream(trio.socket.from_stdlib_socket(connection)), FrameBuffer()
        self._welcome = await self._converse(calls.hello())

    async def perform(self, call: Call[T]) -> T:
        async with self._lock:
            await self._ensure_connected()
            return await self._converse(call)

    async def _converse(self, call: Call[T]) -> T:
        stream, reply = self._stream, call.incoming(self._frames)
        assert stream
        try:
            with suppress(trio.BrokenResourceError):
                for data in call.outgoing():
                    await stream.send_all(data)
            next(reply)
            while True:
                try:
                    received = await stream.receive_some(RECEIVE_BYTES)
                except trio.BrokenResourceError:
                    received = b""
                reply.send(received)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            if not call.is_over:
                self.close()

    @asynccontextmanager
    async def open(
        self,
        workspace: AnyPath = ".",
        *,
        name: str = "client",
        grants: Sequence[AnyPath] = (),
        **limits: Unpack[calls.Limits],
    ) -> AsyncIterator["AsyncInterval"]:
        """Leaving the block seals, also when it is cancelled."""
        if (run := calls.own_run(await self.connect(), workspace, limits)) and not grants:
            yield AsyncInterval(self, *run)
            return
        summary = await self.perform(calls.opening(workspace, name, limits, grants))
        interval = AsyncInterval(self, summary.workspace, summary.id)
        try:
            yield interval
        finally:
            with trio.CancelScope(shield=True):
                await interval.seal()

    def resume(self, workspace: AnyPath = ".", interval: str = "") -> "AsyncInterval":
        return AsyncInterval(self, absolute(workspace), interval)

    async def log(self, workspace: AnyPath = ".", *, limit: int | None = None) -> list[Summary]:
        summaries: list[Summary] = []
        await self.perform(calls.listing(workspace, limit, summaries))
        return summaries

    async def show(self, workspace: AnyPath = ".", interval: str = "") -> tuple[Summary, list[Row]]:
        rows: list[Row] = []
        return await self.perform(calls.showing(workspace, interval, calls.lines_of(Row, rows.append))), rows

    async def notes(self, workspace: AnyPath = ".", interval: str = "") -> Notes:
        listing = Listing(workspace, interval)
        return listing.notes(await self.perform(listing.call))

    async def export(
        self,
        write: Callable[[bytes], object],
        workspace: AnyPath = ".",
        interval: str = "",
        *,
        format: Format = "bundle",
        contents: bool = False,
        since: Sequence[int] = (),
    ) -> Summary:
        return await self.perform(calls.exporting(workspace, interval, write, contents, since, format))


class AsyncInterval(IntervalChanges[Awaitable[Result]]):
    def __init__(self, client: AsyncClient, workspace: str, interval: str) -> None:
        super().__init__(workspace, interval, client.perform)
        self._client = client
        self.summary: Summary | None = None

    async def note(self, kind: Kind | None = None, **said: Unpack[Said]) -> None:
        await self._client.perform(adding(self.workspace, self.id, kind, said))

    async def seal(self) -> Summary:
        self.summary = await self._client.perform(calls.sealing(self.workspace, self.id))
        return self.summary
