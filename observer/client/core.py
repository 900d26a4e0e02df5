"""One call to the broker as a conversation that does no I/O on the socket."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from broker.protocol.framing import CHUNK_BYTES, END_OF_STREAM, FrameBuffer, frame
from broker.protocol.replies import MALFORMED, Done, Failure, Progress
from broker.protocol.requests import Submit
from journal.errors import ObserverError, OutcomeUnknown, Unreachable, WrongCall

T = TypeVar("T")
RECEIVE_BYTES = 1 << 17


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Content = bytes | bytearray | memoryview | Readable


class _Envelope(msgspec.Struct):
    ok: msgspec.Raw = msgspec.Raw()
    error: Failure | None = None
    progress: Progress | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


class Call(Generic[T]):
    """`sink` takes the stream that follows the reply, for the requests that have one."""

    def __init__(
        self,
        request: msgspec.Struct,
        reply: type[T],
        contents: Sequence[Content] = (),
        sink: Callable[[bytes], object] | None = None,
        on_progress: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        self.request = request
        self._reply = reply
        self._contents = contents
        self._sink = sink
        self._on_progress = on_progress
        # Until then, the connection is in the middle of this call and good for no other.
        self.is_over = False

    def outgoing(self) -> Iterator[bytes]:
        """A small request comes out in one piece."""
        try:
            data = frame(msgspec.json.encode(self.request))
        except (TypeError, UnicodeEncodeError) as error:
            raise WrongCall(f"the request cannot be encoded: {error}") from None
        for content in self._contents:
            for chunk in _chunks(content):
                data += frame(chunk)
                if len(data) >= CHUNK_BYTES:
                    yield data
                    data = b""
            data += END_OF_STREAM
        yield data

    def incoming(self, frames: FrameBuffer) -> Generator[None, bytes, T]:
        """Yields whenever it needs bytes, and takes empty ones as the end of the connection."""
        while (envelope := _decode_envelope((yield from self._frame(frames)))).progress:
            self._on_progress(envelope.progress)
        result: T = self._open(envelope, self._reply)
        if self._sink:
            while chunk := (yield from self._frame(frames)):
                self._sink(chunk)
            self._open(_decode_envelope((yield from self._frame(frames))), Done)
        self.is_over = True
        return result

    def _frame(self, frames: FrameBuffer) -> Generator[None, bytes, bytes]:
        while (payload := frames.pop()) is None:
            data = yield
            if not data:
                raise self._lost()
            frames.feed(data)
        return payload

    def _open(self, envelope: _Envelope, schema: Any) -> Any:
        if envelope.error:
            # The broker hangs up on a request that it cannot parse.
            self.is_over = envelope.error.reason != MALFORMED
            raise envelope.error.as_error()
        return msgspec.json.decode(envelope.ok, type=schema)

    def _lost(self) -> ObserverError:
        if not isinstance(self.request, Submit):
            return Unreachable("the broker went away before it answered")
        advice = "send the same request again with the same id" if self.request.id else "see `observer show`"
        return OutcomeUnknown(f"the broker went away before it answered, so the change may have been made: {advice}")


def _chunks(content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes | bytearray | memoryview):
        view = memoryview(content).cast("B")
        for start in range(0, len(view), CHUNK_BYTES):
            yield bytes(view[start : start + CHUNK_BYTES])
    else:
        while chunk := content.read(CHUNK_BYTES):
            yield chunk
