"""What `observer run` inside a run and that run's launcher say to each other. Texts are spelled as paths are."""

import socket
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from broker.protocol.framing import FrameBuffer, frame
from broker.protocol.replies import Failure
from journal.canonical import Digest, Document
from journal.errors import Unreachable, WrongCall
from journal.intervals import Counts

T = TypeVar("T")

LAUNCHER_SOCKET = "/run/observer/launcher.sock"
_RECEIVE_BYTES, _STREAMS = 1 << 16, 3


class Start(Document, frozen=True):
    """The delegate's three standard streams travel along."""

    ticket: Digest
    executable: str
    command: tuple[str, ...]
    cwd: str
    variables: dict[str, str]
    has_terminal: bool
    attest: bool | None
    # The names of the caller's variables. A delegate inherits no other from its parent's launch.
    kept: frozenset[str] = frozenset()


class Ended(msgspec.Struct):
    exit_status: int
    id: str
    status: str
    counts: Counts
    lines: list[str]


class Answer(msgspec.Struct):
    """The first comes with the sandbox's gate, and the second once the run is sealed."""

    error: Failure | None = None
    ended: Ended | None = None


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._frames = connection, FrameBuffer()
        self.descriptors: list[int] = []

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        data = frame(msgspec.json.encode(message))
        sent = socket.send_fds(self.socket, [data], descriptors, socket.MSG_NOSIGNAL)
        if data[sent:]:
            self.socket.sendall(data[sent:], socket.MSG_NOSIGNAL)

    def receive(self, schema: type[T]) -> T:
        while (payload := self._frames.pop()) is None:
            data, descriptors, _, _ = socket.recv_fds(self.socket, _RECEIVE_BYTES, _STREAMS)
            self.descriptors += descriptors
            if not data or len(self.descriptors) > _STREAMS:
                raise Unreachable("the run's launcher went away")
            self._frames.feed(data)
        try:
            return msgspec.json.decode(payload, type=schema)
        except (ValueError, RecursionError) as error:
            raise WrongCall(f"the request is malformed: {error}") from None
