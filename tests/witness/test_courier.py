"""The courier, with witnesses that answer badly."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pytest
import trio

from observer.courier.exchange import post
from tests.support.site import wait_for
from tests.support.web import serving
from tests.support.witnesses import configure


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


def test_an_empty_answer_is_a_named_problem_and_is_tried_again(site):
    class Empty(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    site.home.mkdir(mode=0o700)
    key = site("witness", "key", "--home", site.out / "witness", "--name", "empty.example/w").stdout.strip()
    with serving(Empty) as web:
        configure(site, f'{{url = "http://{web.place}", key = "{key}"}}')
        site("open")
        wait_for(lambda: len(web.seen) > 1)
        assert "holds no cosignature" in site.json("broker", "status", status=None)["problems"][0]
