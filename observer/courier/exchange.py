"""One request to a witness, which ends at its deadline however slowly the answer comes."""

import socket
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from http.client import HTTPResponse
from typing import Any

import trio

_MAX_ANSWER_BYTES = 64 << 10


class _Line:
    """A thread's connection, which another thread can cut. A socket's own timeout starts anew with each read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_cut = False
        # A duplicate, since TLS takes the first one's descriptor away.
        self._held: socket.socket | None = None

    def connect(self, *arguments: Any) -> socket.socket:
        connection = socket.create_connection(*arguments)
        with self._lock:
            if self._is_cut:
                connection.close()
                raise TimeoutError
            self._held = connection.dup()
        return connection

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True
            if self._held:
                with self._held, suppress(OSError):
                    self._held.shutdown(socket.SHUT_RDWR)


class _OverLine(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def __init__(self, line: _Line) -> None:
        super().__init__()
        self._line = line

    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> HTTPResponse:
        def connection(*arguments: Any, **keywords: Any) -> Any:
            made = http_class(*arguments, **keywords)
            # The one place that comes before both a proxy's tunnel and the TLS handshake.
            made._create_connection = self._line.connect
            return made

        return super().do_open(connection, req, **options)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(line: _Line, url: str, body: str, seconds: float) -> tuple[int, str]:
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "text/plain"})
    try:
        answer = urllib.request.build_opener(_NoRedirects, _OverLine(line)).open(request, timeout=seconds)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, answer.read(_MAX_ANSWER_BYTES).decode(errors="replace")


async def post(url: str, body: str, seconds: float, limiter: trio.CapacityLimiter) -> tuple[int, str]:
    """The status and the body. A name lookup or a connect cannot be cut, and holds its place in `limiter`."""
    line = _Line()
    try:
        with trio.fail_after(seconds):
            return await trio.to_thread.run_sync(
                _post, line, url, body, seconds, abandon_on_cancel=True, limiter=limiter
            )
    finally:
        line.cut()
