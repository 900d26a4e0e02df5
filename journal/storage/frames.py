"""Append-only segments of checksummed frames. A frame counts only once a commit frame follows it."""

import os
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from journal.bundle import MAX_LINE_BYTES
from journal.errors import Damaged
from journal.storage import durable

VERSION = 1
SEGMENT_BYTES = 64 << 20
_MAGIC = b"observer-frames\0"
_PREAMBLE = _MAGIC + VERSION.to_bytes(4)
_HEADER = struct.Struct(">IIB")  # CRC-32 of all that follows it, length of the payload, kind
_SPILL_BYTES = 512 << 10
_MAX_RUN_BYTES = 256 << 10
# A sync that grows the file costs twice one that does not, so small commits land on zeros written ahead of them.
_PADDING_STEP = 256 << 10
# A position is a segment's number above these bits and an offset within them.
_OFFSET_BITS = 40
START = len(_PREAMBLE)


class Kind(IntEnum):
    COMMIT = 1
    HEADER = 2
    RECORD = 3
    CONTENT = 4
    NODE = 5
    COMMITMENT = 6
    SEAL = 7
    SNAPSHOT = 8
    LEAF = 9
    DELTA = 10
    PACKED = 11
    DROPPED = 12


CONTENT_KINDS = (Kind.CONTENT, Kind.PACKED, Kind.DELTA)
Frame = tuple[int, int, bytes]  # position, kind, payload


def _locate(position: int) -> tuple[int, int]:
    return divmod(position, 1 << _OFFSET_BITS)


def segment_of(position: int) -> int:
    return position >> _OFFSET_BITS


def _size(payload: bytes) -> int:
    return _HEADER.size + len(payload)


def _head(kind: int, payload: bytes, prefix: bytes = b"") -> bytes:
    described = _HEADER.pack(0, len(prefix) + len(payload), kind)[4:] + prefix
    return zlib.crc32(payload, zlib.crc32(described)).to_bytes(4) + described


class FrameReader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._segment, self._fd = -1, -1

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._segment, self._fd = -1, -1

    def path(self, segment: int) -> Path:
        return self.folder / f"{segment:08d}.frames"

    def _descriptor(self, segment: int) -> int:
        if segment != self._segment:
            FrameReader.close(self)
            self._fd = os.open(self.path(segment), os.O_RDONLY)
            self._segment = segment
            preamble = os.pread(self._fd, START, 0)
            if preamble != _PREAMBLE and preamble.startswith(_MAGIC) and len(preamble) == START:
                version = int.from_bytes(preamble[len(_MAGIC) :])
                raise Damaged(f"{self.path(segment)} has format version {version}; this Observer reads {VERSION}")
        return self._fd

    def try_read(self, position: int) -> tuple[int, bytes] | None:
        """The kind and payload at `position`, if a whole and intact frame stands there."""
        segment, offset = _locate(position)
        try:
            fd = self._descriptor(segment)
        except FileNotFoundError:
            return None
        header = os.pread(fd, _HEADER.size, offset)
        if len(header) < _HEADER.size:
            return None
        checksum, length, kind = _HEADER.unpack(header)
        payload = os.pread(fd, min(length, MAX_LINE_BYTES), offset + _HEADER.size)
        return (kind, payload) if zlib.crc32(payload, zlib.crc32(header[4:])) == checksum else None

    def frame(self, position: int) -> tuple[int, bytes]:
        frame = self.try_read(position)
        if frame is None:
            raise self._damage(position)
        return frame

    def read(self, position: int) -> bytes:
        return self.frame(position)[1]

    def _damage(self, position: int) -> Damaged:
        segment, offset = _locate(position)
        return Damaged(f"{self.path(segment)} is damaged at byte {offset}: restore it from a backup")

    def intact(self, position: int) -> Iterator[Frame]:
        """The frames from `position` up to the first that is missing or damaged."""
        # Most readers want a few frames, and some want millions.
        ahead = 4096
        while True:
            if frame := self.try_read(position):
                yield position, *frame
                position += _size(frame[1])
                position = yield from self._run(position, ahead)
                ahead = min(2 * ahead, _MAX_RUN_BYTES)
                continue
            segment, offset = _locate(position)
            if not self.path(segment + 1).exists() or offset != os.fstat(self._descriptor(segment)).st_size:
                return
            position = (segment + 1 << _OFFSET_BITS) + START

    def _run(self, start: int, size: int) -> Generator[Frame, None, int]:
        """The intact frames that one read of `size` bytes holds whole. Returns where they end."""
        segment, offset = _locate(start)
        data, at = os.pread(self._descriptor(segment), size, offset), 0
        while (body := at + _HEADER.size) <= len(data):
            checksum, length, kind = _HEADER.unpack_from(data, at)
            if body + length > len(data) or zlib.crc32(data[at + 4 : body + length]) != checksum:
                break
            yield start + at, kind, data[body : body + length]
            at = body + length
        return start + at

    def between(self, start: int, end: int) -> Iterator[Frame]:
        """The frames that begin in a span that is known to be committed."""
        reached = start
        for frame in self.intact(start) if start < end else ():
            if frame[0] >= end:
                return
            yield frame
            reached = frame[0] + _size(frame[2])
        if reached < end:
            raise self._damage(reached)

    def committed_end(self, start: int) -> int:
        end = start
        for position, kind, payload in self.intact(start):
            if kind == Kind.COMMIT:
                end = position + _size(payload)
        return end


class FrameWriter(FrameReader):
    """Call `resume` before adding to it."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._out = -1
        self._unwritten: list[bytes] = []
        self.end = self._written = self.committed = START
        self.is_sound = True

    @classmethod
    def create(cls, folder: Path, header: bytes) -> None:
        """Make `folder` with its first commit, or not at all."""
        draft = cls(folder.with_name(folder.name + ".new"))
        durable.make_folder(draft.folder)
        try:
            draft._begin_segment(0)
            draft.add(Kind.HEADER, header)
            draft.commit(b"")
        finally:
            draft.close()
        durable.rename(draft.folder, folder)

    def close(self) -> None:
        super().close()
        self.abandon()
        if self._out >= 0:
            os.close(self._out)
        self._out = -1

    def abandon(self) -> None:
        """After a failure, take back what was never committed. The page cache may hold it though the disk does not."""
        if self._out >= 0 and self.end != self.committed:
            with suppress(OSError):
                os.ftruncate(self._out, min(_locate(self.committed)[1], os.fstat(self._out).st_size))

    def resume(self, end: int) -> int:
        """Go on at `end`. Whatever lies beyond it is set aside, never dropped; returns how many bytes that was."""
        segment, offset = _locate(end)
        tail = 0
        for later in sorted(self.folder.glob("*.frames"), reverse=True):
            if later > self.path(segment):
                tail += later.stat().st_size - START
                durable.rename(later, self._aside())
        self._open(segment, offset)
        beyond = os.pread(self._out, self._file_bytes - offset, offset)
        if self._file_bytes % _PADDING_STEP == 0 and not beyond.strip(b"\0"):
            beyond = b""
        if beyond:
            durable.replace_file(self._aside(), beyond)
        self._trim()
        # After a kill, frames and names that were never synced are still there. Nothing may build on them yet.
        durable.sync_data(self._out)
        durable.sync_names(self.folder)
        durable.sync_names(self.folder.parent)
        return tail + len(beyond)

    def _aside(self) -> Path:
        return self.folder / f"{os.urandom(6).hex()}.cut"

    def _open(self, segment: int, offset: int) -> None:
        self.close()
        self._out_path = os.fsencode(self.path(segment))
        self._out = os.open(self._out_path, os.O_RDWR)
        status = os.fstat(self._out)
        self._out_inode, self._file_bytes = status.st_ino, status.st_size
        self.end = self._written = self.committed = (segment << _OFFSET_BITS) + offset

    def _begin_segment(self, segment: int) -> None:
        durable.replace_file(self.path(segment), _PREAMBLE)
        self._open(segment, START)

    def is_untouched(self) -> bool:
        """Whether the file still is what the last commit left. Somebody may have cut or replaced it."""
        try:
            status = os.stat(self._out_path)
        except FileNotFoundError:
            return False
        return (status.st_ino, status.st_size) == (self._out_inode, self._file_bytes)

    def next_position(self) -> int:
        """Where the next frame will stand. A commit never spans two segments."""
        if self.end == self.committed and _locate(self.end)[1] > SEGMENT_BYTES:
            self.end_segment()
        return self.end

    def end_segment(self) -> None:
        """All must be committed."""
        self._trim()
        durable.sync_data(self._out)
        self._begin_segment(segment_of(self.end) + 1)

    def rewrite(self, segment: int, stays: Callable[[Frame], bool], draft: Path) -> None:
        """Replace an ended segment by those of its frames that stay, which moves them."""
        start, size = (segment << _OFFSET_BITS) + START, self.path(segment).stat().st_size
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", _SPILL_BYTES) as file:
                file.write(_PREAMBLE)
                for _, kind, payload in filter(stays, self.between(start, start + size - START)):
                    file.write(_head(kind, payload) + payload)
                file.flush()
                durable.sync_data(file.fileno())
            FrameReader.close(self)
            durable.rename(draft, self.path(segment))
        finally:
            draft.unlink(missing_ok=True)

    def add(self, kind: Kind, payload: bytes, prefix: bytes = b"") -> int:
        """`prefix` goes before the payload, as part of it."""
        length = len(prefix) + len(payload)
        if length > MAX_LINE_BYTES:
            raise ValueError(f"a {kind.name} frame of {length} bytes could not be read back")
        position = self.next_position()
        self._unwritten += (_head(kind, payload, prefix), payload)
        self.end += _HEADER.size + length
        if self.end - self._written > _SPILL_BYTES:
            start = _locate(self._written)[1]
            self._spill()
            durable.start_writeback(self._out, start, _locate(self.end)[1] - start)
        return position

    def frame(self, position: int) -> tuple[int, bytes]:
        if self._unwritten and position >= self._written:
            self._spill()
        return super().frame(position)

    def _spill(self, *, pad: bool = False) -> None:
        parts, self._unwritten = self._unwritten, []
        start, end = _locate(self._written)[1], _locate(self.end)[1]
        if pad and end > self._file_bytes and end - start < _PADDING_STEP // 4:
            parts.append(bytes(-end % _PADDING_STEP))
        data = b"".join(parts)
        self.is_sound = False
        durable.write_all(self._out, data, start)
        self.is_sound = True
        self._written, self._file_bytes = self.end, max(self._file_bytes, start + len(data))

    def _trim(self) -> None:
        end = _locate(self.end)[1]
        if self._file_bytes > end:
            os.ftruncate(self._out, end)
            self._file_bytes = end

    def commit(self, payload: bytes, *, more_to_come: bool = False) -> None:
        """Unless there is `more_to_come`, the file then ends with this commit."""
        self.add(Kind.COMMIT, payload)
        self._spill(pad=more_to_come)
        if not more_to_come:
            self._trim()
        durable.sync_data(self._out)
        self.committed = self.end
