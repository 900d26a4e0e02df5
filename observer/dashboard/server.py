"""The dashboard's HTTP service.

The token follows the `#` of the address, which a browser sends to nobody, and comes back in a header. A cookie would
also go to every other port of this host. The page itself holds no data, and is all that is served without the token.
"""

import os
import secrets
import signal
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import parse_qsl

import h11
import msgspec
import trio

from journal.errors import ObserverError, Refused, WrongCall
from observer.dashboard import page
from observer.dashboard.resources import Question, Resources
from observer.serving import HttpServer, Limits, Response

_LOOPBACK = "127.0.0.1"
# Verifying a large interval can take minutes.
_LIMITS = Limits(body_bytes=4096, connections=128, seconds=600)
_HEADERS = (
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Allow", "GET"),
)


def _refusal(status: HTTPStatus, why: str) -> Response:
    return Response(status, page.as_json({"error": why}), "application/json")


class Server:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._token = secrets.token_urlsafe(32)
        self._hosts: set[bytes] = set()
        policy = f"{page.content_policy(connects=True)}; frame-ancestors 'none'"
        self._headers = (("Content-Security-Policy", policy), *_HEADERS)

    async def run(self, port: int, announce: Callable[[str], None]) -> None:
        try:
            listeners = await trio.open_tcp_listeners(port, host=_LOOPBACK)
        except OSError as error:
            why = os.strerror(error.errno or 0)
            raise WrongCall(f"cannot listen on port {port}: {why}. Leave --port out to get a free one") from None
        port = listeners[0].socket.getsockname()[1]
        # A browser leaves the default port out.
        self._hosts = {f"{name}:{port}".removesuffix(":80").encode() for name in (_LOOPBACK, "localhost")}
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            announce(f"http://{_LOOPBACK}:{port}/#token={self._token}")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.serve_listeners, HttpServer(self._respond, _LIMITS).attend, listeners)
                await anext(signals)
                nursery.cancel_scope.cancel()

    async def _respond(self, request: h11.Request, _body: bytes) -> Response:
        return (await self._route(request))._replace(headers=self._headers)

    async def _route(self, request: h11.Request) -> Response:
        headers = dict(request.headers)
        # Another site's name can be made to resolve to this address.
        if headers.get(b"host", b"").lower() not in self._hosts:
            return _refusal(HTTPStatus.MISDIRECTED_REQUEST, "use the address that `observer dashboard` printed")
        if request.method != b"GET":
            return _refusal(HTTPStatus.METHOD_NOT_ALLOWED, "the dashboard only reads")
        path, _, query = request.target.decode(errors="replace").partition("?")
        if path == "/":
            return Response(HTTPStatus.OK, page.document(), "text/html; charset=utf-8")
        if not secrets.compare_digest(headers.get(b"authorization", b""), f"Bearer {self._token}".encode()):
            return _refusal(HTTPStatus.FORBIDDEN, "open the whole address that `observer dashboard` printed")
        if path != "/data":
            return _refusal(HTTPStatus.NOT_FOUND, "there is no such page")
        # It only reads, so stopping need not wait for it.
        return await trio.to_thread.run_sync(self._answer, query, abandon_on_cancel=True)

    def _answer(self, query: str) -> Response:
        try:
            question = msgspec.convert(dict(parse_qsl(query)), Question, strict=False)
            return Response(HTTPStatus.OK, page.as_json(self._resources.answer(question)), "application/json")
        except (msgspec.ValidationError, WrongCall) as error:
            return _refusal(HTTPStatus.BAD_REQUEST, str(error))
        except Refused as error:
            return _refusal(HTTPStatus.CONFLICT, str(error))
        except (ObserverError, OSError) as error:
            return _refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
