"""A version as its difference from the one before, so that a growing log or a database costs only what changed."""

import os

import msgspec

from journal.storage.durable import write_all

MAX_DELTA_BYTES = 8 << 20


class Delta(msgspec.Struct, frozen=True, array_like=True):
    """Cut the version `base` to `keep` bytes, give it `size`, and write the extents. The result has `sha256`."""

    base: str
    keep: int
    size: int
    extents: list[tuple[int, bytes]]
    sha256: str
    # Written with O_APPEND, so it belongs at the end of whatever the file holds.
    appends: bool = False

    @property
    def written(self) -> int:
        return sum(len(data) for _, data in self.extents)

    @property
    def tail(self) -> bytes | None:
        """What it adds behind `keep`, if it does nothing else."""
        offset, data = self.extents[0] if self.extents else (self.keep, b"")
        return data if len(self.extents) <= 1 and (offset, offset + len(data)) == (self.keep, self.size) else None

    def apply(self, fd: int, size_before: int) -> None:
        if self.keep < size_before:
            os.ftruncate(fd, self.keep)
        end = self.keep
        for offset, data in self.extents:
            write_all(fd, data, offset)
            end = max(end, offset + len(data))
        if end < self.size or self.keep > size_before:
            os.ftruncate(fd, self.size)

    def undoing(self, fd: int, size_before: int) -> "Delta | None":
        """What takes a file back from any point of `apply`. None if it would hold too much."""
        keep = min(self.keep, size_before)
        if size_before - keep > MAX_DELTA_BYTES:
            return None
        spans = [(offset, min(offset + len(data), keep)) for offset, data in self.extents] + [(keep, size_before)]
        old = [(start, os.pread(fd, end - start, start)) for start, end in spans if start < end]
        return Delta(self.sha256, keep, size_before, old, self.base)

    def moved_onto(self, size: int) -> "Delta":
        """The same writes, made to a file that somebody else has changed and that now has `size` bytes."""
        shift = size - self.keep if self.appends else 0
        extents = [(offset + shift, data) for offset, data in self.extents]
        return Delta("", self.keep + shift, self.size + shift, extents, "")
