"""A witness's HTTP service."""

import re
import signal
from hashlib import sha256
from http import HTTPStatus

import h11
import structlog
import trio

from broker.daemon import systemd
from journal.errors import ObserverError
from observer.serving import HttpServer, Limits, Response
from observer.witness.cosigning import Answer, add_checkpoint
from observer.witness.state import State

MAX_BODY_BYTES = 128 << 10
MAX_CONNECTIONS = 512
_REQUEST_SECONDS = 10

log = structlog.get_logger()


class Service:
    def __init__(self, state: State) -> None:
        self._state = state
        self._one_at_a_time = trio.CapacityLimiter(1)
        self._http = HttpServer(self._respond, Limits(MAX_BODY_BYTES, MAX_CONNECTIONS, _REQUEST_SECONDS))

    async def run(self, host: str, port: int) -> None:
        listeners = await trio.open_tcp_listeners(port, host=host)
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.serve_listeners, self._http.attend, listeners)
                nursery.start_soon(systemd.feed_watchdog)
                log.info("witness_started", key=str(self._state.key), port=listeners[0].socket.getsockname()[1])
                systemd.notify("READY=1")
                await anext(signals)
                nursery.cancel_scope.cancel()

    async def _respond(self, request: h11.Request, body: bytes) -> Response:
        try:
            answer = await trio.to_thread.run_sync(self._route, request, body, limiter=self._one_at_a_time)
        except ObserverError as error:
            log.error("state_failed", error=str(error))
            answer = Answer(HTTPStatus.INTERNAL_SERVER_ERROR, "the witness cannot use its state\n")
        return Response(answer.status, answer.body.encode(), answer.content_type)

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
