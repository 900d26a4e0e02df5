"""The bytes of a file that is being written, and what of them is new since its last version."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from journal.storage import tails
from journal.storage.contents import INLINE_BYTES
from journal.storage.deltas import MAX_DELTA_BYTES, Delta
from journal.storage.durable import copy_all, write_all

_MEMORY_BYTES = 4 << 20
_HASH_BYTES = 1 << 20
_MAX_EXTENTS = 4096
# Below this, a whole version costs no more than the record of a delta.
_MIN_PATCHED_BYTES = 1024


class Draft:
    """It starts as a copy of the descriptor `source`, or empty. It lives in memory until it is large."""

    __slots__ = (
        "_anchor",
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
        # How many of the first bytes have stayed the same since they were hashed, and that hash.
        self._anchor: tuple[int, hashlib._Hash] | None = None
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
        else:
            self.size = copy_all(self._fd, source)

    def catch_up(self, source: int, size: int, sha256: str) -> bool:
        """Become the version in `source` by reading only its end, if others have only appended. All must be saved."""
        if not self._anchor or not 0 <= size - self._anchor[0] <= MAX_DELTA_BYTES:
            return False
        start, hasher = self._anchor[0], self._anchor[1].copy()
        hasher.update(tail := os.pread(source, size - start, start))
        if hasher.hexdigest() != sha256:
            return False
        self.resize(start)
        self.write(start, tail, appending=True)
        self._hasher, self._anchor = hasher, (self.size, hasher.copy())
        self._begin_version()
        return True

    def _change_from(self, offset: int) -> None:
        if self._anchor and offset < self._anchor[0]:
            self._anchor = None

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
        self._change_from(offset)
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
        self._change_from(size)
        self._make_room(size)
        if self._fd >= 0:
            os.ftruncate(self._fd, size)
        else:
            self._bytes[size:] = bytes(max(0, size - self.size))
        self.size, self._keep, self._appends = size, min(self._keep, size), False

    def _pieces(self, start: int, end: int) -> Iterator[bytes]:
        return (self.read(offset, min(_HASH_BYTES, end - offset)) for offset in range(start, end, _HASH_BYTES))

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
        hasher = hasher or tails.hasher_of(self._pieces(0, self._keep))
        if self.has_only_grown and not self._anchor:
            self._anchor = self._keep, hasher.copy()
        for piece in self._pieces(self._keep, self.size):
            hasher.update(piece)
        self._hasher = hasher
        extents = [(start, self.read(start, end - start)) for start, end in spans]
        return Delta(base, self._keep, self.size, extents, tails.remember(hasher, self.size), self._appends)
