"""A relay to the tests' own PostgreSQL that cuts connections as they commit an admission."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def cutting_relay(port, cuts):
    """Gives its port. Each admission takes the first of `cuts`: "before" the server gets the commit, or "after"."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client, is_admitting = self.request, False
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(ConnectionError):
                while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                    is_admitting |= b"INSERT INTO admissions" in data
                    if is_admitting and b"COMMIT\0" in data and cuts:
                        if cuts.pop(0) == "after":
                            server.sendall(data)
                            server.recv(1 << 16)
                        return
                    (server if source is client else client).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,)).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()
