"""What one user may take up of the broker at a time. Whatever waits here waits only for that user's own work."""

import os
import pwd
from collections.abc import Callable
from typing import Protocol, TypeVar

import trio

from broker.daemon.slots import Slots
from journal.errors import Busy

T = TypeVar("T")

MAX_CONNECTIONS = 2048
MAX_LOADED_WORKSPACES = 100
MAX_OPEN_INTERVALS = MAX_VIEWS = 256
# Up to here a request needs no slot. With one it may hold a frame, its own size and its small contents: 12 MiB.
SMALL_BYTES = 32 << 10
_THREADS = 32


class Guest(Protocol):
    # Lower goes first. None for one that must stay.
    @property
    def worth(self) -> tuple[bool, float] | None: ...

    def evict(self) -> None: ...


class Allowance:
    def __init__(self, uid: int | None) -> None:
        # Closing what another user has sent can block for as long as that user likes.
        self.is_foreign = uid != os.geteuid()
        self.slots = Slots()
        self.connections: set[Guest] = set()
        self.views = 0
        self._threads = trio.CapacityLimiter(_THREADS)

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._threads)

    async def close(self, work: Callable[[], None]) -> None:
        if self.is_foreign:
            with trio.CancelScope(shield=True):
                await self.in_thread(work)
        else:
            work()

    def admit(self, connection: Guest) -> bool:
        """At the limit, a silent connection makes way. False if there is none."""
        if len(self.connections) >= MAX_CONNECTIONS:
            idle = ((worth, guest) for guest in self.connections if (worth := guest.worth))
            _, least = min(idle, key=lambda pair: pair[0], default=(None, None))
            if least is None:
                return False
            self.connections.remove(least)
            least.evict()
        self.connections.add(connection)
        return True

    def add_view(self) -> None:
        if self.views >= MAX_VIEWS:
            raise Busy(f"one user can have {MAX_VIEWS} views at a time: let some runs end")
        self.views += 1


class Allowances:
    def __init__(self) -> None:
        self._by_uid: dict[int | None, Allowance] = {}

    def __getitem__(self, uid: int) -> Allowance:
        """Uids without an account share one, since a user can have thousands of subordinate ones."""
        holder = uid if uid in self._by_uid or uid == os.geteuid() or _has_account(uid) else None
        if holder not in self._by_uid:
            self._by_uid[holder] = Allowance(holder)
        return self._by_uid[holder]

    @property
    def connections(self) -> int:
        return sum(len(allowance.connections) for allowance in self._by_uid.values())


def _has_account(uid: int) -> bool:
    try:
        return bool(pwd.getpwuid(uid))
    except KeyError:
        return False
