"""The bytes of a file that is being written, and what of them is new since its last version."""

import hashlib
import os
import tempfile
from pathlib import Path

from journal.storage import tails
from journal.storage.contents import INLINE_BYTES
from journal.storage.deltas import MAX_DELTA_BYTES, Delta
from journal.storage.durable import write_all

_MEMORY_BYTES = 4 << 20
_COPY_BYTES = 1 << 30
_HASH_BYTES = 1 << 20
_MAX_EXTENTS = 4096
# Below this, a whole version costs no more than the record of a delta.
_MIN_PATCHED_BYTES = 1024


class Draft:
    """It starts as a copy of the descriptor `source`, or empty. It lives in memory until it is large."""

    __slots__ = (
        "_appends",
        "_bytes",
        "_extents",
        "_fd",
        "_hasher",
        "_keep",
        "_spool",
        "_version_size",
        "must_append",
        "size",
    )

    def __init__(self, spool: Path, source: int = -1) -> None:
        self._spool = spool
        self._bytes, self._fd, self.size = bytearray(), -1, 0
        self._hasher: hashlib._Hash | None = None
        if source >= 0:
            try:
                self._copy(source)
            except BaseException:
                self.close()
                raise
        self._begin_version()

    def _copy(self, source: int) -> None:
        size = os.fstat(source).st_size
        self._make_room(size)
        if self._fd < 0:
            self._bytes += os.pread(source, size, 0)
            self.size = len(self._bytes)
        while self._fd >= 0 and (sent := os.sendfile(self._fd, source, self.size, _COPY_BYTES)):
            self.size += sent

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)

    def _begin_version(self) -> None:
        self._keep = self._version_size = self.size
        self._extents: list[tuple[int, int]] = []
        self._appends = True
        # Asks for a delta even if nothing is written.
        self.must_append = False

    def _make_room(self, size: int) -> None:
        if size > _MEMORY_BYTES and self._fd < 0:
            with tempfile.TemporaryFile(dir=self._spool) as file:
                write_all(file.fileno(), self._bytes)
                self._fd, self._bytes = os.dup(file.fileno()), bytearray()

    @property
    def unsaved(self) -> int:
        return sum(end - start for start, end in self._extents)

    @property
    def has_only_grown(self) -> bool:
        return self._keep == self._version_size and all(start >= self._keep for start, _ in self._extents)

    @property
    def only_appends(self) -> bool:
        return self._appends and bool(self._extents or self.must_append)

    def overlaps_unsaved(self, start: int, end: int) -> bool:
        return any(start < other_end and other_start < end for other_start, other_end in self._extents)

    def read(self, offset: int, size: int) -> bytes:
        return (
            bytes(memoryview(self._bytes)[offset : offset + size]) if self._fd < 0 else os.pread(self._fd, size, offset)
        )

    def write(self, offset: int, data: bytes, *, appending: bool) -> None:
        end, extents = offset + len(data), self._extents
        self._make_room(end)
        if self._fd >= 0:
            write_all(self._fd, data, offset)
        else:
            if offset > self.size:
                self._bytes += bytes(offset - self.size)
            self._bytes[offset:end] = data
        self.size = max(self.size, end)
        self._appends &= appending
        if extents and extents[-1][0] <= offset <= extents[-1][1]:
            extents[-1] = extents[-1][0], max(end, extents[-1][1])
        elif len(extents) < _MAX_EXTENTS:
            extents.append((offset, end))
        else:
            self._extents = [(0, self.size)]

    def resize(self, size: int) -> None:
        self._make_room(size)
        if self._fd >= 0:
            os.ftruncate(self._fd, size)
        else:
            self._bytes[size:] = bytes(max(0, size - self.size))
        self.size, self._keep, self._appends = size, min(self._keep, size), False

    def whole(self) -> bytes | int:
        return self.read(0, self.size) if self._fd < 0 or self.size <= INLINE_BYTES else self._fd

    def finish_version(self, base: str | None, *, in_place: bool = False) -> tuple[bytes | int | Delta, str | None]:
        """The content, and its digest unless the content is this draft's own descriptor.

        `base` is the version that a delta may build on, and `in_place` asks for one even where it saves nothing.
        """
        content: bytes | int | Delta | None = self._delta(base, in_place) if base else None
        if content is None:
            content = self.whole()
            self._hasher = hashlib.sha256(content) if isinstance(content, bytes) else None
        self._begin_version()
        return content, self._hasher.hexdigest() if self._hasher else None

    def _delta(self, base: str, in_place: bool) -> Delta | None:
        spans = [(start, min(end, self.size)) for start, end in self._extents if start < self.size]
        written = sum(end - start for start, end in spans)
        pays = self._keep >= _MIN_PATCHED_BYTES and (written <= self.size // 2 or self.has_only_grown)
        # An append is always one, so that it can be moved behind somebody else's.
        if written > MAX_DELTA_BYTES or not (pays or in_place or (self._appends and (written or self.must_append))):
            return None
        # Where the file has only grown, its hash goes on from the last version's.
        hasher = (self._hasher or tails.resume(base, self._keep)) if self.has_only_grown else None
        self._hasher, hashed = hasher or hashlib.sha256(), self._keep if hasher else 0
        for offset in range(hashed, self.size, _HASH_BYTES):
            self._hasher.update(self.read(offset, _HASH_BYTES))
        extents = [(start, self.read(start, end - start)) for start, end in spans]
        return Delta(base, self._keep, self.size, extents, tails.remember(self._hasher, self.size), self._appends)
