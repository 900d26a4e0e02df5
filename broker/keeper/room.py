"""How much more the broker will store, so that a full disk is a clean denial and no user fills it for the others."""

import errno
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from journal.errors import Denied, Refused

_RESERVE_BYTES, _RESERVE_PARTS = 64 << 20, 8
NO_ROOM = "no-room"
_TIGHT = 0.75


class Retention(Struct, frozen=True, forbid_unknown_fields=True):
    """For each workspace's history."""

    keep_days: Annotated[float, Meta(gt=0, le=36_500)] = 30
    quota_gib: Annotated[float, Meta(gt=0, le=1e9)] = 20

    @property
    def quota_bytes(self) -> int:
        return int(self.quota_gib * 2**30)


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


class Space(ABC):
    """What is stored in a folder is measured once, and counted from there on."""

    def __init__(self, folder: Path | None) -> None:
        self.used = _bytes_in(folder) if folder else 0
        self._lock = threading.Lock()

    def take(self, size: int) -> None:
        """A negative size gives it back."""
        with self._lock:
            self.used += size

    @abstractmethod
    def left(self) -> int: ...

    @abstractmethod
    def denial(self) -> Denied: ...

    def require_some(self) -> None:
        """Before anything new begins: an interval, a grant or a delegate."""
        if self.left() < 0:
            raise Refused(str(self.denial()))

    def denial_for(self, error: OSError) -> Denied:
        """For a content that could not be stored."""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return self.denial()
        return Denied("system", f"the broker cannot store the content: {error.strerror}")


class Room(Space):
    """With an `account` folder, it may hold no more than `most`, or thrice what the disk has left."""

    def __init__(self, state: Path, account: Path | None, most: Callable[[], int | None]) -> None:
        super().__init__(account)
        self._state, self._account, self._most = state, account, most
        disk = os.statvfs(state)
        # Kept free for denials, gaps and seals, and for what a view has promised already.
        self.reserve = min(_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // _RESERVE_PARTS)

    def _on_disk(self) -> int:
        disk = os.statvfs(self._state)
        # A file system without a size, such as ramfs, reports none.
        return disk.f_bavail * disk.f_frsize - self.reserve if disk.f_blocks else 1 << 62

    def left(self) -> int:
        left = self._on_disk()
        if self._account:
            return min(left, (3 * left - self.used) // 4, left if (most := self._most()) is None else most - self.used)
        return left

    def denial(self) -> Denied:
        if self._account and self._on_disk() > max(self.reserve, self.used // 8):
            share = f"{self.used >> 20:,} MiB are stored already"
            return Denied(NO_ROOM, f"this would go over your share of the broker's disk ({share}): ask its operator")
        return Denied(NO_ROOM, f"the disk that holds {self._state} is too full for this: free some space and try again")


class Quota(Space):
    """One workspace's part of a wider room."""

    def __init__(self, wider: Room, folder: Path, most: Callable[[], int]) -> None:
        super().__init__(folder)
        self._wider, self._folder, self._quota = wider, folder, most
        self.reserve = wider.reserve

    @property
    def quota(self) -> int:
        return self._quota()

    @property
    def is_tight(self) -> bool:
        return self.used > _TIGHT * self.quota

    def take(self, size: int) -> None:
        super().take(size)
        self._wider.take(size)

    def measure(self) -> int:
        size = _bytes_in(self._folder)
        self.take(size - self.used)
        return size

    def left(self) -> int:
        """Just over the quota, what stores no bytes still passes, so that the run that used it up can be undone."""
        own = self._quota() - self.used
        return min(self._wider.left(), own if own >= 0 else min(0, own + self.reserve // 2))

    def denial(self) -> Denied:
        if self._wider.left() < self.quota - self.used:
            return self._wider.denial()
        return Denied(
            NO_ROOM,
            f"this would take the workspace's history over its quota of {self.quota >> 20:,} MiB: "
            "drop contents with `observer gc --before TIME`, or raise quota_gib under [storage] in broker.toml",
        )
