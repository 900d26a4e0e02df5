"""Bytes on their way into the content store. Small ones wait in memory, and large ones in a file."""

import errno
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from journal.storage import durable
from journal.storage.deltas import Delta

INLINE_BYTES = 256 << 10
_READ_BYTES, _WRITEBACK_BYTES = 2 << 20, 8 << 20


class Incoming:
    """After `finish`, the bytes are in `data`, or durable at `path`, unless `discard` came first."""

    def __init__(self, spool: Path, inline_bytes: int = INLINE_BYTES) -> None:
        self._spool = spool
        self._inline_bytes = inline_bytes
        self._hash = hashlib.sha256()
        self._fd, self._on_its_way = -1, 0
        self.kept = True
        self.data = b""
        self.path: Path | None = None
        self.size = 0
        self.sha256 = ""
        self.delta: Delta | None = None

    @classmethod
    def of(
        cls, spool: Path, source: bytes | int | Delta, sha256: str | None = None, most: int | None = None
    ) -> "Incoming":
        """Finished, from bytes, from all that a descriptor holds, or from a delta. A descriptor may hold `most`."""
        content = cls(spool)
        if isinstance(source, Delta):
            content.delta, content.size, content.sha256 = source, source.size, source.sha256
            return content
        if sha256 and isinstance(source, bytes) and len(source) <= INLINE_BYTES:
            content.data, content.size, content.sha256 = source, len(source), sha256
            return content
        try:
            if isinstance(source, bytes):
                content.add(source)
            else:
                content._copy(source, most)
            content.finish()
        except BaseException:
            content.discard()
            raise
        return content

    @classmethod
    def stored(cls, sha256: str, size: int) -> "Incoming":
        """One that the store holds already."""
        content = cls(Path())
        content.sha256, content.size = sha256, size
        return content

    def needs_disk(self, more: int = 0) -> bool:
        return self.size + more > self._inline_bytes

    def _copy(self, source: int, most: int | None) -> None:
        size = os.fstat(source).st_size
        # A large one is hashed on a second core while it is written.
        with ThreadPoolExecutor(1, "hashing") if size > _WRITEBACK_BYTES else nullcontext() as helper:
            while chunk := os.pread(source, min(max(size, 4096), _READ_BYTES), self.size):
                if most is not None and max(size, self.size) > most:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if helper:
                    hashed = helper.submit(self._hash.update, chunk)
                    self._store(chunk)
                    hashed.result()
                else:
                    self.add(chunk)

    def add(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self._store(chunk)

    def _store(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if not self.kept:
            return
        self.data += chunk
        if self.needs_disk():
            if self.path is None:
                self.path = self._spool / os.urandom(16).hex()
                self._fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
            durable.write_all(self._fd, self.data, self.size - len(self.data))
            self.data = b""
            if self.size - self._on_its_way >= _WRITEBACK_BYTES:
                durable.start_writeback(self._fd, self._on_its_way, self.size - self._on_its_way)
                self._on_its_way = self.size

    def finish(self) -> None:
        self.sha256 = self._hash.hexdigest()
        if self._fd >= 0:
            durable.sync_data(self._fd)
            self._close()

    def discard(self) -> None:
        """Keep only the size and the digest from here on."""
        self._close()
        if self.path:
            self.path.unlink(missing_ok=True)
        self.kept, self.data, self.path = False, b"", None

    def _close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1
