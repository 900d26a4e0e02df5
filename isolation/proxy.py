"""A run's only way out: an HTTP and CONNECT proxy, and forwarded ports. A connection is recorded before it is made."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

import h11
import trio

from isolation.destinations import Destinations, join_host, parse_host

MAX_CONNECTIONS = 512
_HEAD_BYTES = 64 << 10
_HEAD_SECONDS = _CONNECT_SECONDS = 30
_RELAY_BYTES = 1 << 17
_FOR_THE_PROXY = (b"proxy-connection", b"proxy-authorization", b"keep-alive", b"connection", b"host")
_STREAM_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)

# Takes host, port, address and, for a refusal, the reason. It returns once that is durable.
Note = Callable[[str, int, str, str], Awaitable[None]]


class _Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Proxy:
    def __init__(self, destinations: Destinations, note: Note) -> None:
        self._destinations = destinations
        self._note = note
        self._slots = trio.Semaphore(MAX_CONNECTIONS)

    async def serve(self, listening: socket.socket, forward_to: int | None = None) -> None:
        """Serves until it is cancelled. With `forward_to`, each connection goes to that port of this machine."""
        async with (
            trio.SocketListener(trio.socket.from_stdlib_socket(listening)) as listener,
            trio.open_nursery() as nursery,
        ):
            while True:
                await self._slots.acquire()
                try:
                    nursery.start_soon(self._attend, await listener.accept(), forward_to)
                except OSError:
                    self._slots.release()
                    await trio.sleep(0.1)

    async def _attend(self, client: trio.SocketStream, forward_to: int | None) -> None:
        try:
            with suppress(*_STREAM_ERRORS, trio.TooSlowError):
                try:
                    server = await (
                        self._connect("localhost", forward_to, ["127.0.0.1"]) if forward_to else self._negotiate(client)
                    )
                except _Failure as failure:
                    if not forward_to:
                        await _answer(client, failure)
                    return
                async with server, trio.open_nursery() as nursery:
                    nursery.start_soon(_relay, client, server, nursery.cancel_scope)
                    nursery.start_soon(_relay, server, client, nursery.cancel_scope)
        finally:
            client.socket.close()
            self._slots.release()

    async def _negotiate(self, client: trio.SocketStream) -> trio.SocketStream:
        request, rest = await _read_head(client)
        try:
            target = request.target.decode("ascii")
            url = urlsplit(f"//{target}" if request.method == b"CONNECT" else target)
            host, port = parse_host(url.netloc)
            if request.method != b"CONNECT" and url.scheme != "http":
                raise ValueError(target)
        except ValueError:
            raise await self._refusal("", 0, "", "the request names no http:// address or HOST:PORT", 400) from None
        port = port or (443 if request.method == b"CONNECT" else 80)
        server = await self._connect(host, port, await self._resolve(host, port))
        try:
            if request.method == b"CONNECT":
                await client.send_all(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                rest = _for_the_server(request, url.netloc, target[len(f"http://{url.netloc}") :]) + rest
            await server.send_all(rest)
        except BaseException:
            server.socket.close()
            raise
        return server

    async def _refusal(self, host: str, port: int, address: str, reason: str, status: int = 403) -> _Failure:
        await self._note(host, port, address, reason)
        return _Failure(status, reason)

    async def _resolve(self, host: str, port: int) -> list[str]:
        place = join_host(host, port)
        # Not even looked up, since a lookup carries the name out.
        if not self._destinations.names(host, port) or "*" in host:
            raise await self._refusal(host, port, "", f"{place} is not allowed; --allow-host {place} allows it")
        try:
            found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise await self._refusal(host, port, "", f"{host} cannot be resolved: {error}", 502) from None
        addresses = list(dict.fromkeys(str(address[0]) for *_, address in found))
        permitted = [address for address in addresses if self._destinations.permits_address(address, port)]
        if not permitted:
            literal = join_host(addresses[0], port)
            reason = f"{host} leads to the local or private address {addresses[0]}; --allow-host {literal} allows it"
            raise await self._refusal(host, port, addresses[0], reason)
        return permitted

    async def _connect(self, host: str, port: int, addresses: list[str]) -> trio.SocketStream:
        """To an address that was checked, never to the name again."""
        cause = "it timed out"
        for address in addresses:
            await self._note(host, port, address, "")
            with trio.move_on_after(_CONNECT_SECONDS / len(addresses)):
                try:
                    return await trio.open_tcp_stream(address, port)
                except OSError as error:
                    cause = str(error)
        raise _Failure(502, f"{join_host(host, port)} cannot be reached: {cause}")


async def _read_head(client: trio.SocketStream) -> tuple[h11.Request, bytes]:
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=_HEAD_BYTES)
    try:
        with trio.fail_after(_HEAD_SECONDS):
            while (event := parser.next_event()) is h11.NEED_DATA:
                parser.receive_data(await client.receive_some(_HEAD_BYTES))
    except h11.RemoteProtocolError as error:
        raise _Failure(400, f"this is no HTTP request: {error}") from None
    if not isinstance(event, h11.Request):
        raise trio.BrokenResourceError
    return event, parser.trailing_data[0]


def _for_the_server(request: h11.Request, authority: str, path: str) -> bytes:
    """One request for each connection: what follows it can reach only the same server."""
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _FOR_THE_PROXY]
    upgrades = any(name.lower() == b"upgrade" for name, _ in headers)
    headers += [(b"Host", authority.encode()), (b"Connection", b"Upgrade" if upgrades else b"close")]
    start = b"%s /%s HTTP/%s\r\n" % (request.method, path.removeprefix("/").encode(), request.http_version)
    return start + b"".join(b"%s: %s\r\n" % header for header in headers) + b"\r\n"


async def _answer(client: trio.SocketStream, failure: _Failure) -> None:
    body = f"observer: {failure}\n".encode("ascii", "replace")
    reason = " ".join(body.decode().split())[:200].encode()
    head = b"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
    await client.send_all(head % (failure.status, reason, len(body)) + body)
    await client.send_eof()
    # Closing with unread bytes would reset the connection, and the client might not see the answer.
    with trio.move_on_after(1):
        while await client.receive_some():
            pass


async def _relay(source: trio.SocketStream, sink: trio.SocketStream, both: trio.CancelScope) -> None:
    try:
        while data := await source.receive_some(_RELAY_BYTES):
            await sink.send_all(data)
        await sink.send_eof()
    except _STREAM_ERRORS:
        both.cancel()
