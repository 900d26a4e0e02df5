"""Calls between two processes, with descriptors. One thread uses each end, and answers calls while it waits.

Descriptors in arguments stay the caller's, and the callee's copies last for the call. Those in a result change hands.
"""

import os
import select
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import structlog
from msgspec import msgpack

from broker.awake import stay_awake_for
from broker.privilege.calls import Signature, signatures
from broker.protocol.replies import Failure
from broker.seam import Descriptor, WorkerLost
from journal.errors import ObserverError
from journal.storage.durable import SyncFailed

MAX_MESSAGE_BYTES = 256 << 20
_MAX_DESCRIPTORS, _DESCRIPTORS_PER_SEND = 4096, 250
_RECEIVE_BYTES = 1 << 18
_HEADER = struct.Struct("=BBHI")  # kind, length of the name, descriptors, length of the payload
_CALL, _NOTICE, _RESULT, _SYSTEM_ERROR, _ERROR, _RIGHTS = range(6)
_TOO_MUCH = "sent more than the limit for one message: is the workspace too large?"
_CUT_SHORT = int(socket.MSG_CTRUNC)
_encode = msgpack.Encoder().encode

log = structlog.get_logger()


class Channel:
    """`calls` is the protocol that this end uses. It answers `answers` with the methods of `server`."""

    def __init__(
        self, sock: socket.socket, calls: type = object, answers: type = object, server: object = None
    ) -> None:
        self._socket = sock
        self._calls, self._answers, self.server = signatures(calls), signatures(answers), server
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._look = partial(self._poll.poll, 0)
        self._unsent: list[bytes] = []
        self._received = bytearray()
        self._descriptors: deque[int] = deque()

    def hang_up(self) -> None:
        """Any thread may call it. Whoever waits on either end then fails."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def has_news(self, wait_seconds: float = 0) -> bool:
        """Between calls, that can only be the other end's."""
        return bool(self._poll.poll(wait_seconds * 1000))

    def call(self, name: str, *arguments: object) -> Any:
        signature = self._calls[name]
        self._post(_CALL, name, signature, arguments)
        while True:
            kind, asked, count, payload = self._next()
            if kind in (_CALL, _NOTICE):
                self._answer(kind, asked, count, payload)
            elif kind == _RESULT:
                taken: list[int] = []
                result = self._decode(signature.decode_result, payload)
                result = signature.in_result(result, self._taker(taken)) if signature.in_result else result
                self._require(len(taken) == count)
                return result
            elif kind == _SYSTEM_ERROR:
                is_sync, code, text = self._decode(msgpack.Decoder(tuple[bool, int | None, str]).decode, payload)
                raise (SyncFailed if is_sync else OSError)(code, text)
            else:
                raise self._decode(msgpack.Decoder(Failure).decode, payload).as_error()

    def notify(self, name: str, *arguments: object) -> None:
        """A call that cannot fail and has no result. It travels with the next one, or on `flush`."""
        self._post(_NOTICE, name, self._calls[name], arguments)

    def answer_next(self) -> None:
        kind, asked, count, payload = self._next()
        self._require(kind in (_CALL, _NOTICE))
        self._answer(kind, asked, count, payload)
        self.flush()

    def answer_all(self) -> None:
        with suppress(WorkerLost):
            while True:
                self.answer_next()

    def _post(self, kind: int, name: str, signature: Signature, arguments: Sequence[object]) -> None:
        values = list(arguments)
        passed: list[int] = []
        for position, exchange in signature.in_arguments:
            values[position] = exchange(values[position], _giver(passed))
        self._add(kind, values, passed, name)

    def _add(self, kind: int, value: object, passed: Sequence[int] = (), name: str = "") -> None:
        payload = _encode(value)
        for start in range(0, len(passed), _DESCRIPTORS_PER_SEND):
            self.flush()
            self._send(_HEADER.pack(_RIGHTS, 0, 0, 0), passed[start : start + _DESCRIPTORS_PER_SEND])
        self._unsent += (_HEADER.pack(kind, len(name), len(passed), len(payload)) + name.encode(), payload)

    def flush(self) -> None:
        if self._unsent:
            data, self._unsent = b"".join(self._unsent), []
            self._send(data)

    def _send(self, data: bytes, passed: Sequence[int] = ()) -> None:
        try:
            sent = socket.send_fds(self._socket, [data], passed) if passed else 0
            if sent < len(data):
                self._socket.sendall(data[sent:], socket.MSG_NOSIGNAL)
        except OSError:
            raise self._lost("has ended") from None

    def _next(self) -> tuple[int, bytes, int, bytes]:
        self.flush()
        held = self._received
        while True:
            while len(held) < _HEADER.size:
                self._receive()
            kind, name_length, count, length = _HEADER.unpack_from(held)
            if length > MAX_MESSAGE_BYTES:
                raise self._lost(_TOO_MUCH)
            start = _HEADER.size + name_length
            while len(held) < start + length:
                self._receive()
            name, payload = bytes(held[_HEADER.size : start]), bytes(memoryview(held)[start : start + length])
            del held[: start + length]
            if kind != _RIGHTS:
                return kind, name, count, payload

    def _receive(self) -> None:
        try:
            stay_awake_for(self._look)
            data, descriptors, flags, _ = socket.recv_fds(self._socket, _RECEIVE_BYTES, _DESCRIPTORS_PER_SEND)
        except OSError:
            raise self._lost("has ended") from None
        self._descriptors += descriptors
        if not data or flags & _CUT_SHORT:
            raise self._lost("is out of descriptors" if data else "has ended")
        if len(self._descriptors) > _MAX_DESCRIPTORS:
            raise self._lost(_TOO_MUCH)
        self._received += data

    def _answer(self, kind: int, asked: bytes, count: int, payload: bytes) -> None:
        name = asked.decode(errors="replace")
        self._require(name in self._answers)
        signature = self._answers[name]
        taken: list[int] = []
        given: list[int] = []
        try:
            values = list(self._decode(signature.decode_arguments, payload))
            for position, exchange in signature.in_arguments:
                values[position] = exchange(values[position], self._taker(taken))
            self._require(len(taken) == count)
            result = getattr(self.server, name)(**dict(zip(signature.parameters, values, strict=True)))
            if kind == _CALL:
                self._add(_RESULT, signature.in_result(result, _giver(given)) if signature.in_result else result, given)
        except WorkerLost:
            raise
        except Exception as error:
            if kind == _NOTICE or not isinstance(error, OSError | ObserverError):
                log.exception("call_failed", call=name)
                raise self._lost("failed") from None
            if isinstance(error, OSError):
                self._add(_SYSTEM_ERROR, (isinstance(error, SyncFailed), error.errno, error.strerror or str(error)))
            else:
                self._add(_ERROR, Failure.of(error))
        finally:
            for fd in (*taken, *given):
                os.close(fd)

    def _taker(self, taken: list[int]) -> Callable[[int], Descriptor]:
        def take(_: int) -> Descriptor:
            self._require(bool(self._descriptors))
            taken.append(self._descriptors.popleft())
            return Descriptor(taken[-1])

        return take

    def _decode(self, decode: Callable[[bytes], Any], payload: bytes) -> Any:
        try:
            return decode(payload)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._lost(f"sent a malformed message: {error}") from None

    def _require(self, holds: bool) -> None:
        if not holds:
            raise self._lost("sent a message out of turn")

    def _lost(self, what: str) -> WorkerLost:
        self.hang_up()
        return WorkerLost(f"the broker's other process {what}")


def _giver(passed: list[int]) -> Callable[[int], Descriptor]:
    def give(fd: int) -> Descriptor:
        passed.append(fd)
        return Descriptor(0)

    return give
