"""The privilege seam: all that the keeper can ask of a worker.

Only plain data and descriptors cross it, and the calls are few and coarse, so the worker can be another process that
runs with a user's own permissions. The worker reports what it sees; the keeper alone turns that into records.
"""

from collections.abc import Collection, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from journal.entries import Change, Entry

# What the broker displaces waits under such a name at the top of the workspace until its bytes are known to be stored.
ASIDE_PREFIX = ".observer-aside-"

# Small contents travel as bytes, and large ones as a descriptor that stays the sender's.
Content = bytes | int


class Listing(Struct):
    """News about one folder. A `complete` one names all that the folder holds."""

    folder: str
    complete: bool
    entries: dict[str, Entry | None] = {}
    # Names whose change time moved, or that the watch reported, whatever they hold now.
    touched: list[str] = []
    # Git indexes that changed and still stage the same files.
    refreshed: list[str] = []


class Blindness(Struct):
    reason: Literal["events-lost", "unwatched", "unobserved"]
    detail: str
    paths: tuple[str, ...] = ()


class Findings(Struct):
    """A folder's listing comes before those of the folders in it."""

    listings: list[Listing] = []
    blind: list[Blindness] = []
    # These two come from a rescan only.
    opaque: list[str] = []
    endpoints: list[str] = []


class Step(Struct):
    """`near` is the deepest folder above the change that the real tree holds already."""

    change: Change
    near: str
    content: Content | None = None


class Aside(Struct):
    """Unexpected bytes that were taken from `path` and now wait under `name`."""

    name: str
    path: str


class Applied(Struct):
    """With a `failure`, the steps were taken back."""

    failure: str = ""
    asides: list[Aside] = []


class Sighting(Struct):
    entry: Entry
    inode: int
    modified_ns: int


class Worker(Protocol):
    """Calls come one at a time. What the user's permissions or the disk refuse is an `OSError`."""

    def prompt_descriptor(self) -> int:
        """Becomes readable when `look` may have news."""

    def attach(self) -> None:
        """Open the workspace's path anew."""

    def detach(self) -> None:
        """Stop watching and let go of the workspace."""

    def close(self) -> None: ...

    def rescan(self, *, complete: bool) -> Findings:
        """Compare every entry with what was last reported, and watch every folder."""

    def look(self, paths: Collection[str]) -> Findings:
        """The same for these paths, the folders above them and whatever the watch reported."""

    def distrust(self, path: str) -> None:
        """Have the next look read this file again, whatever its times say."""

    def sight(self, path: str) -> Sighting | None:
        """What the path holds now, read afresh."""

    def read(self, path: str) -> int:
        """A descriptor of a regular file, which the caller closes."""

    def stage(self, steps: Sequence[Step], modified_ns: int) -> int:
        """Do all that can fail without changing the tree. Returns a ticket for `apply`."""

    def apply(self, ticket: int) -> Applied: ...

    def abandon(self) -> None:
        """Forget all that is staged."""

    def leftovers(self) -> list[Aside]:
        """What an interrupted `apply` left aside."""

    def discard(self, aside: Aside) -> None: ...

    def sync(self) -> None:
        """Make all that was applied durable."""

    def dump_cache(self) -> bytes | None:
        """The stat cache, if it has changed since the last call."""

    def load_cache(self, data: bytes) -> bool: ...
