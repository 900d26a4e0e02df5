"""The HTTP/1.1 loop behind the witness and the dashboard. Every size, wait and crowd is bounded."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import h11
import trio

_HEAD_BYTES = 16 << 10


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Sequence[tuple[str, str]] = ()


class Limits(NamedTuple):
    body_bytes: int
    connections: int
    # For a request to arrive and be answered, and again for the answer to be taken.
    seconds: float


class HttpServer:
    def __init__(self, respond: Callable[[h11.Request, bytes], Awaitable[Response]], limits: Limits) -> None:
        self._respond, self._limits = respond, limits
        # Those that are waiting for their peer, oldest first.
        self._waiting: dict[trio.CancelScope, None] = {}

    async def attend(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=_HEAD_BYTES)
        with suppress(trio.BrokenResourceError, h11.LocalProtocolError):
            while exchange := await self._next_exchange(stream, http):
                method, (status, body, content_type, further) = exchange
                headers = [("Content-Type", content_type), ("Content-Length", str(len(body))), *further]
                head = h11.Response(status_code=status, reason=status.phrase, headers=headers)
                with trio.move_on_after(self._limits.seconds) as sending:
                    events = (head, h11.Data(b"" if method == b"HEAD" else body), h11.EndOfMessage())
                    await stream.send_all(b"".join(http.send(event) or b"" for event in events))
                if sending.cancelled_caught:
                    return
                # It raises unless both sides are ready for another request.
                http.start_next_cycle()

    async def _next_exchange(self, stream: trio.SocketStream, http: h11.Connection) -> tuple[bytes, Response] | None:
        """The request's method, if it was read whole, and the response."""
        if len(self._waiting) >= self._limits.connections:
            self._waiting.pop(oldest := next(iter(self._waiting)))
            oldest.cancel()
        request, body = None, bytearray()
        with trio.move_on_after(self._limits.seconds) as scope:
            self._waiting[scope] = None
            try:
                while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
                    if isinstance(event, h11.Request):
                        request = event
                    elif isinstance(event, h11.Data):
                        body += event.data
                    else:
                        if http.they_are_waiting_for_100_continue:
                            await stream.send_all(http.send(h11.InformationalResponse(status_code=100, headers=[])))
                        http.receive_data(await stream.receive_some())
                    if len(body) > self._limits.body_bytes:
                        return b"", Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"too-large\n")
                # Waiting for its turn counts too, so that a crowd cannot queue without bound.
                return (request.method, await self._respond(request, bytes(body))) if request else None
            except h11.RemoteProtocolError:
                return b"", Response(HTTPStatus.BAD_REQUEST, b"malformed\n")
            finally:
                self._waiting.pop(scope, None)
        return None
