"""Mock servers on loopback."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def serving(handler, address="127.0.0.1"):
    """The server's `seen` holds each path that was asked for, and `place` is its HOST:PORT."""

    class Quiet(handler):
        def log_request(self, *_):
            server.seen.append(self.path)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, 0), Quiet) as server:
        server.seen, server.place = [], f"{address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
