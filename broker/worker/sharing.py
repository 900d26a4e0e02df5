"""What the views of one workspace must know of each other: the paths they have reserved, and the locks they hold."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from journal.entries import Change
from journal.paths import below


class Reservations:
    """The paths where one view has answered a change that the real tree does not hold yet."""

    def __init__(self, interval: str, hurry: Callable[[], None]) -> None:
        self.interval = interval
        # Asks the view to commit now. Any thread may call it.
        self.hurry = hurry
        # False for an append, which goes together with other appends.
        self.exclusive: dict[str, bool] = {}


class Way(NamedTuple):
    """A way to lock. Those of one `family` exclude each other unless both are shared."""

    family: Literal["flock", "fcntl"]
    is_shared: bool
    # Locks a descriptor, or raises.
    take: Callable[[int], None]


class Hold:
    """A lock on the real file at `path`."""

    def __init__(self, path: str, fd: int, way: Way) -> None:
        self.path, self.fd, self.way = path, fd, way


class Sharing:
    """`open_file` opens a path for locking, if asked and allowed for writing too.

    Both lists are replaced whole, in the worker's turn."""

    def __init__(self, open_file: Callable[[str, bool], int]) -> None:
        self._open_file = open_file
        self.views: list[Reservations] = []
        self._holds: list[Hold] = []
        # The views that wait for a lock or a reservation, in order.
        self.sleepers: dict[Reservations, None] = {}

    def wake_sleepers(self) -> None:
        sleepers, self.sleepers = self.sleepers, {}
        for view in list(sleepers):
            view.hurry()

    def is_held(self, path: str) -> bool:
        return any(hold.path == path for hold in self._holds)

    def is_flocked(self, path: str) -> bool:
        try:
            os.close(self._locked(path, Way("flock", False, lambda fd: fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB))))
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_taken(self, path: str, way: Way) -> bool:
        """As far as the broker knows without asking the kernel."""
        rivals = (hold.way for hold in self._holds if hold.path == path and hold.way.family == way.family)
        return any(not (rival.is_shared and way.is_shared) for rival in rivals)

    def reserved(self, paths: Collection[str]) -> dict[str, str]:
        """Those that are about to be replaced, each with the interval that does it."""
        return {path: view.interval for view in self.views for path in paths if view.exclusive.get(path)}

    def hold(self, path: str, way: Way) -> Hold:
        hold = Hold(path, self._locked(path, way), way)
        self._holds = [*self._holds, hold]
        return hold

    def _locked(self, path: str, way: Way) -> int:
        fd = self._open_file(path, way.family == "fcntl")
        try:
            way.take(fd)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def let_go(self, hold: Hold) -> None:
        self._holds = [other for other in self._holds if other is not hold]
        os.close(hold.fd)
        self.wake_sleepers()

    def follow(self, changes: Iterable[Change]) -> None:
        """A write gives a file a new inode, where a plain folder's would keep it. So the lock goes along."""
        rewritten = set()
        for change in changes if self._holds else ():
            for hold in self._holds:
                if change.to and below(change.path, hold.path) is not None:
                    hold.path = change.to + hold.path[len(change.path) :]
                elif change.destination == hold.path:
                    if change.op in ("write", "chmod", "touch"):
                        rewritten.add(hold)
                    else:
                        hold.path = ""
        for hold in rewritten:
            # Where the inode is the same, its own lock may be in the way.
            with suppress(OSError):
                fd, hold.fd = hold.fd, self._locked(hold.path, hold.way)
                os.close(fd)
