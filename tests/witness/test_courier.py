"""The courier, with witnesses that answer badly."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pytest
import trio

from observer.courier.exchange import post
from tests.support.web import serving


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nSlow: ", b"HTTP/1.1 200 OK\r\nContent-Length: 60000\r\n\r\n"])
def test_an_answer_that_drips_ends_at_the_deadline_and_takes_no_shared_thread(start):
    over = threading.Event()

    class Dripping(BaseHTTPRequestHandler):
        def do_POST(self):
            self.log_request()
            with suppress(OSError):
                self.wfile.write(start)
                while not over.wait(0.02):
                    self.wfile.write(b"x")

    async def exchange(url):
        limiter, shared = trio.CapacityLimiter(1), trio.to_thread.current_default_thread_limiter()
        shared.total_tokens = 1
        async with shared:
            with pytest.raises(trio.TooSlowError):
                await post(url, "", 1, limiter)
        with trio.fail_after(10):
            await limiter.acquire()

    with serving(Dripping) as web:
        try:
            trio.run(exchange, f"http://{web.place}")
        finally:
            over.set()
    assert web.seen
