"""Where notes are kept: outside every journal and quota, and never synced, since nothing depends on them."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from broker.keeper.home import Home
from broker.protocol.framing import CHUNK_BYTES
from journal.errors import Refused

MAX_RUN_BYTES, MAX_USER_BYTES = 32 << 20, 512 << 20
# Notes stop long before writes would.
SPARED_DISK_BYTES = 512 << 20
_BLOCK_BYTES = 4096
_MEASURE_SECONDS = 10
_NOTES, _OVERFLOWED = ".jsonl", ".overflowed"


def _folder_of(home: Home) -> Path:
    """Another format gets another folder, so no broker misreads a later one's notes."""
    return home.path / "notes" / "v1"


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


class Sidecar:
    """One user's notes: a file of lines for each run. Its methods block."""

    def __init__(self, home: Home, uid: int) -> None:
        self._home, self._folder = home, _folder_of(home) / f"uid-{uid}"
        self._lock = threading.Lock()
        self._used, self._measured = 0, -float("inf")

    def append(self, interval: str, line: bytes) -> None:
        with self._lock:
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(self._folder / (interval + _NOTES), "ab+", opener=_open_plainly) as file:
                    size = file.tell()
                    if lack := self._lack_of_room(interval, size + len(line), len(line)):
                        (self._folder / (interval + _OVERFLOWED)).touch(0o600)
                        raise Refused(f"the note was not kept: {lack}")
                    # What a crash has cut short must not take the next line with it.
                    is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
                    self._used += file.write(b"\n" + line if is_torn else line)
            except OSError as error:
                raise self._unusable(error) from None

    def _lack_of_room(self, interval: str, run_bytes: int, more: int) -> str | None:
        if run_bytes > MAX_RUN_BYTES:
            return f"one run's notes can take {MAX_RUN_BYTES >> 20} MiB"
        if self._home.disk.left() < SPARED_DISK_BYTES:
            return f"the last {SPARED_DISK_BYTES >> 20} MiB of the broker's disk are kept for writes"
        if time.monotonic() > self._measured + _MEASURE_SECONDS:
            self._measure(interval)
        if self._used + more > MAX_USER_BYTES:
            return f"one user's notes can take {MAX_USER_BYTES >> 20} MiB: `observer note --delete` makes room"
        return None

    def _measure(self, spared: str) -> None:
        """Near the limit, what is past its retention goes, oldest first. A flood never pushes out recent notes."""
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.lstat()
                files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
        self._used, self._measured = sum(size for _, size, _ in files), time.monotonic()
        expired = time.time() - self._home.retention.keep_days * 86400
        for changed, size, path in sorted(files):
            if self._used <= MAX_USER_BYTES - MAX_RUN_BYTES or changed > expired:
                break
            if path.stem != spared:
                path.unlink(missing_ok=True)
                self._used -= size

    def read(self, interval: str) -> tuple[bool, Iterator[bytes]]:
        """Whether a note found no room, and the file as far as it goes now."""
        path = self._folder / (interval + _NOTES)
        with self._lock:
            try:
                return path.with_suffix(_OVERFLOWED).exists(), self._pieces(path, path.lstat().st_size)
            except FileNotFoundError:
                return False, iter(())
            except OSError as error:
                raise self._unusable(error) from None

    def _pieces(self, path: Path, size: int) -> Iterator[bytes]:
        left = min(size, MAX_RUN_BYTES + _BLOCK_BYTES)
        try:
            with open(path, "rb", opener=_open_plainly) as file:
                while left and (piece := file.read(min(left, CHUNK_BYTES))):
                    left -= len(piece)
                    yield piece
        except OSError as error:
            raise self._unusable(error) from None

    def delete(self, intervals: Collection[str]) -> int:
        """How many of them had notes."""
        with self._lock:
            self._measured = -float("inf")
            try:
                doomed = [path for path in self._folder.glob("*") if path.stem in intervals]
                for path in doomed:
                    path.unlink()
            except OSError as error:
                raise self._unusable(error) from None
        return len({path.stem for path in doomed})

    def _unusable(self, error: OSError) -> Refused:
        cause = error.strerror or error
        return Refused(f"the notes in {self._folder} cannot be used: {cause}. Nothing else depends on them")


def users_with_notes(home: Home) -> list[int]:
    names = (folder.name.removeprefix("uid-") for folder in _folder_of(home).glob("uid-*"))
    return [int(name) for name in names if name.isdecimal()]
