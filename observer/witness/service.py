"""A witness's HTTP service."""

import re
import signal
from contextlib import suppress
from hashlib import sha256
from http import HTTPStatus

import h11
import structlog
import trio

from broker.daemon import systemd
from journal.errors import ObserverError
from observer.witness.cosigning import Answer, add_checkpoint
from observer.witness.state import State

MAX_BODY_BYTES = 128 << 10
MAX_CONNECTIONS = 512
_HEAD_BYTES = 16 << 10
_REQUEST_SECONDS = 10

log = structlog.get_logger()


class Service:
    def __init__(self, state: State) -> None:
        self._state = state
        self._one_at_a_time = trio.CapacityLimiter(1)
        # Those that are waiting for their peer, oldest first.
        self._waiting: dict[trio.CancelScope, None] = {}

    async def run(self, host: str, port: int) -> None:
        listeners = await trio.open_tcp_listeners(port, host=host)
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.serve_listeners, self._attend, listeners)
                nursery.start_soon(systemd.feed_watchdog)
                log.info("witness_started", key=str(self._state.key), port=listeners[0].socket.getsockname()[1])
                systemd.notify("READY=1")
                await anext(signals)
                nursery.cancel_scope.cancel()

    async def _attend(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=_HEAD_BYTES)
        with suppress(trio.BrokenResourceError, h11.LocalProtocolError):
            while answer := await self._next_answer(stream, http):
                body = answer.body.encode()
                headers = [("Content-Type", answer.content_type), ("Content-Length", str(len(body)))]
                head = h11.Response(status_code=answer.status, reason=answer.status.phrase, headers=headers)
                with trio.move_on_after(_REQUEST_SECONDS) as sending:
                    events = (head, h11.Data(body), h11.EndOfMessage())
                    await stream.send_all(b"".join(http.send(event) or b"" for event in events))
                if sending.cancelled_caught:
                    return
                # It raises unless both sides are ready for another request.
                http.start_next_cycle()

    async def _next_answer(self, stream: trio.SocketStream, http: h11.Connection) -> Answer | None:
        if len(self._waiting) >= MAX_CONNECTIONS:
            self._waiting.pop(oldest := next(iter(self._waiting)))
            oldest.cancel()
        request, body = None, bytearray()
        with trio.move_on_after(_REQUEST_SECONDS) as scope:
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
                    if len(body) > MAX_BODY_BYTES:
                        return Answer(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too-large\n")
                # Waiting for its turn counts too, so that a crowd cannot queue without bound.
                return await self._answer(request, bytes(body)) if request else None
            except h11.RemoteProtocolError:
                return Answer(HTTPStatus.BAD_REQUEST, "malformed\n")
            finally:
                self._waiting.pop(scope, None)
        return None

    async def _answer(self, request: h11.Request, body: bytes) -> Answer:
        try:
            return await trio.to_thread.run_sync(self._route, request, body, limiter=self._one_at_a_time)
        except ObserverError as error:
            log.error("state_failed", error=str(error))
            return Answer(HTTPStatus.INTERNAL_SERVER_ERROR, "the witness cannot use its state\n")

    def _route(self, request: h11.Request, body: bytes) -> Answer:
        if request.target == b"/add-checkpoint":
            if request.method != b"POST":
                return Answer(HTTPStatus.METHOD_NOT_ALLOWED, "use POST\n")
            return add_checkpoint(self._state, body)
        if request.method == b"GET" and request.target == b"/":
            return Answer(HTTPStatus.OK, f"{self._state.key}\n")
        if request.method == b"GET" and (asked := re.fullmatch(rb"/([0-9a-f]{64})/checkpoint", request.target)):
            with self._state.transaction() as transaction:
                for known in transaction.logs():
                    if known.note and sha256(known.origin.encode()).hexdigest() == asked[1].decode():
                        return Answer(HTTPStatus.OK, known.note)
        return Answer(HTTPStatus.NOT_FOUND, "not found\n")
