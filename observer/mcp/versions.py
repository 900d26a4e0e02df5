"""The bytes of the versions that the agent has lately read or written, so that an edit applies to what it saw."""

import hashlib

from observer.mcp.editing import MAX_CONTENT_BYTES

MAX_HELD_BYTES, MAX_HELD_VERSIONS = 4 * MAX_CONTENT_BYTES, 10_000


class Versions:
    def __init__(self) -> None:
        self._held: dict[str, bytes] = {}
        self._size = 0

    def hold(self, data: bytes) -> None:
        """The oldest make way."""
        sha256 = hashlib.sha256(data).hexdigest()
        self._size += len(data) - len(self._held.pop(sha256, b""))
        self._held[sha256] = data
        while self._size > MAX_HELD_BYTES or len(self._held) > MAX_HELD_VERSIONS:
            self._size -= len(self._held.pop(next(iter(self._held))))

    def get(self, sha256: str) -> bytes | None:
        return self._held.get(sha256)
