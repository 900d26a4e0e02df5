"""Going through versions that are stored as deltas."""

import hashlib
import os
import tempfile
from contextlib import ExitStack

from journal.storage.archive import Archive, pieces
from journal.storage.deltas import Delta
from journal.storage.durable import write_all

_REBUILT_FILES = 16
_READ_BYTES = 1 << 20


class Rebuilt(ExitStack):
    """The last versions of files that are stored as deltas, so that a long chain costs no more than writing it did."""

    def __init__(self, archive: Archive) -> None:
        super().__init__()
        self._archive = archive
        self._files: dict[str, tuple[int, hashlib._Hash]] = {}
        self.callback(self._keep_only, 0)

    def _keep_only(self, count: int) -> None:
        while len(self._files) > count:
            os.close(self._files.pop(next(iter(self._files)))[0])

    def _load(self, sha256: str) -> bool:
        if (content := self._archive.content(sha256)) is None:
            return False
        with tempfile.TemporaryFile(dir=self._archive.folder) as file:
            fd, hasher = self._files[sha256] = os.dup(file.fileno()), hashlib.sha256()
        for piece in pieces(content):
            write_all(fd, piece, os.fstat(fd).st_size)
            hasher.update(piece)
        return True

    def descriptor(self, sha256: str) -> int:
        """Of the version that was rebuilt last."""
        return self._files[sha256][0]

    def digest_after(self, delta: Delta) -> str | None:
        if delta.base not in self._files and not self._load(delta.base):
            return None
        fd, hasher = self._files.pop(delta.base)
        hashed = os.fstat(fd).st_size
        delta.apply(fd, hashed)
        if delta.keep != hashed or any(offset < hashed for offset, _ in delta.extents):
            hasher, hashed = hashlib.sha256(), 0
        for offset in range(hashed, delta.size, _READ_BYTES):
            hasher.update(os.pread(fd, _READ_BYTES, offset))
        if same := self._files.pop(hasher.hexdigest(), None):
            os.close(same[0])
        self._files[hasher.hexdigest()] = fd, hasher
        self._keep_only(_REBUILT_FILES)
        return hasher.hexdigest()
