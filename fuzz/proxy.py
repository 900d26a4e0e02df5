"""Whatever a request's head holds, the proxy looks up and calls only what is allowed, and records that first.

Lookups and connections are stubs, so nothing leaves this process.
"""

import re
import socket
from contextlib import ExitStack
from unittest.mock import patch

import h11
import trio

from isolation.destinations import Destinations, parse_host
from isolation.proxy import Proxy
from journal.canonical import decode, encode
from journal.records import Connection

_ADDRESS = "192.0.2.1"
_ALLOWED = Destinations(["allowed.test", "*.wild.test", _ADDRESS])
_MAX_INPUT_BYTES = 16 << 10


def seeds():
    return [
        b"CONNECT allowed.test:443 HTTP/1.1\r\nHost: allowed.test\r\n\r\nhello",
        b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET http://a.wild.test/p?q#f HTTP/1.1\r\nHost: other.test\r\nUpgrade: x\r\nProxy-Authorization: y\r\n\r\n",
        b"POST HTTP://user@Allowed.test.:80 HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi",
    ]


def _is_allowed(host, port):
    return port in (80, 443) and (host in ("allowed.test", _ADDRESS) or host.endswith(".wild.test"))


def check(data):
    noted, servers = [], []
    with ExitStack() as stack:

        def pair():
            near, far = map(stack.enter_context, socket.socketpair())
            return trio.SocketStream(trio.socket.from_stdlib_socket(near)), far

        async def note(host, port, address, reason):
            noted.append(Connection("0" * 32, host, port, "refused" if reason else "allowed", address, reason))
            decode(encode(noted[-1]), Connection, "the record")

        async def look_up(host, port, **_):
            assert _is_allowed(host, port)
            return [(None, (_ADDRESS, port))]

        async def connect(address, port):
            assert (noted[-1].outcome, noted[-1].address, noted[-1].port) == ("allowed", address, port)
            stream, server = pair()
            server.shutdown(socket.SHUT_WR)
            servers.append(server)
            return stream

        async def attend():
            stream, client = pair()
            client.sendall(data[:_MAX_INPUT_BYTES])
            client.shutdown(socket.SHUT_WR)
            proxy = Proxy(_ALLOWED, note)
            await proxy._slots.acquire()
            await proxy._attend(stream, None)

        stack.enter_context(patch.object(trio.socket, "getaddrinfo", look_up))
        stack.enter_context(patch.object(trio, "open_tcp_stream", connect))
        trio.run(attend)
        if servers and not data.startswith(b"CONNECT "):
            _check_forwarded(servers[0].recv(1 << 20), noted[-1], asked=data.split(b" ")[1])


def _check_forwarded(sent, connection, asked):
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(sent)
    request = parser.next_event()
    headers = dict(request.headers)
    assert parse_host(headers[b"host"].decode())[0] == connection.host
    assert b"proxy-authorization" not in headers
    assert request.target == re.sub(rb"(?i)\Ahttp://[^/?#]*/?", b"/", asked)
