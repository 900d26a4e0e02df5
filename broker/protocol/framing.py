"""Frames: four bytes of big-endian length, then that many bytes. A stream is frames up to an empty one."""

from journal.errors import WrongCall

# Of the whole protocol.
VERSION = 1
MAX_FRAME_BYTES = 4 << 20
CHUNK_BYTES = 1 << 20
_LENGTH_BYTES = 4
END_OF_STREAM = bytes(_LENGTH_BYTES)


class ProtocolError(WrongCall):
    """The peer broke the framing, so nothing more can be read from it."""


def frame(payload: bytes) -> bytes:
    _check(len(payload))
    return len(payload).to_bytes(_LENGTH_BYTES) + payload


def _check(length: int) -> None:
    if length > MAX_FRAME_BYTES:
        raise ProtocolError(f"a frame of {length} bytes is over the limit of {MAX_FRAME_BYTES}")


class FrameBuffer:
    def __init__(self) -> None:
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes)

    @property
    def announced(self) -> int:
        """The length of the frame that is arriving, once that is known."""
        return int.from_bytes(self._bytes[:_LENGTH_BYTES]) if len(self._bytes) >= _LENGTH_BYTES else 0

    def feed(self, data: bytes) -> None:
        self._bytes += data

    def pop(self) -> bytes | None:
        """The next frame's payload, once all of it has arrived."""
        held = self._bytes
        if len(held) < _LENGTH_BYTES:
            return None
        length = int.from_bytes(held[:_LENGTH_BYTES])
        _check(length)
        end = _LENGTH_BYTES + length
        if len(held) < end:
            return None
        payload = bytes(memoryview(held)[_LENGTH_BYTES:end])
        del held[:end]
        return payload
