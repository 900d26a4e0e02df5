"""One workspace's worker, in the process that touches its files."""

import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from copy import copy
from itertools import count

from broker.protocol.replies import Progress
from broker.seam import ASIDE_PREFIX, Applied, Aside, Blindness, Descriptor, Findings, Sighting, Step
from broker.worker import cache
from broker.worker.apply import Transaction
from broker.worker.cache import Folder, Seen
from broker.worker.disposal import Disposal
from broker.worker.folders import (
    READ_FLAGS,
    VANISHED,
    OpenFolders,
    by_descriptor,
    entered,
    open_below,
    open_file,
    read_entry,
)
from broker.worker.mounts import Mounts
from broker.worker.scan import Scan
from broker.worker.sharing import Sharing
from broker.worker.watch import Watch
from journal.paths import below, spell, split, unspell
from journal.storage import durable

# In bytes for each second: about a twentieth of what one core can hash.
_LARGE_BYTES, _REHASH_RATE = 4 << 20, 50 << 20

# Takes the folders and names that changed, where None stands for all names, and whether the broker changed them.
Listener = Callable[[Sequence[tuple[str, str | None]], bool], None]


def open_workspace(path: bytes) -> int:
    """Its path may pass through no link."""
    root = os.open("/", os.O_PATH)
    try:
        with entered(root, spell(path.lstrip(b"/"))) as fd:
            return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd)
    finally:
        os.close(root)


class LocalWorker:
    """See `broker.seam.Worker` for what each call promises."""

    def __init__(self, workspace: str) -> None:
        self._path = unspell(workspace)
        self._top = Folder(None, "")
        self._fd = -1
        self._folders = OpenFolders(self._fd)
        self._watch = Watch()
        self._mounts: Mounts | None = None
        self._disposal = Disposal()
        self._staged: dict[int, Transaction] = {}
        self._tickets = count()
        # Prompts for large files, and when each is due.
        self._postponed: dict[str, float] = {}
        self._unsynced = False
        self._cache_changed = False
        self._turn = threading.RLock()
        self._progress = Progress()
        self.listeners: list[Listener] = []
        self.sharing = Sharing(self._open_for_locking)

    def turn(self) -> threading.RLock:
        return self._turn

    def was_replaced(self) -> bool:
        return False

    def hashed(self) -> Progress:
        return copy(self._progress)

    def prompt_descriptor(self) -> int:
        return self._watch.fd

    def attach(self) -> None:
        self.detach()
        self._fd = open_workspace(self._path)
        self._mounts = Mounts(spell(self._path))
        self._folders = OpenFolders(self._fd)

    def detach(self) -> None:
        self.abandon()
        self._watch.clear()
        self._postponed.clear()
        self._disposal.orphans.clear()
        if self._fd >= 0:
            os.close(self._fd)
        if self._mounts:
            self._mounts.close()
        self._fd, self._mounts = -1, None

    def close(self) -> None:
        self.detach()
        self._watch.close()
        self._disposal.closer.stop()

    def _scan(self) -> Scan:
        return Scan(self._top, self._fd, self._watch, self._disposal.relinked, self._progress)

    def rescan(self, *, complete: bool) -> Findings:
        self._progress = Progress()
        return self._rescan(self._watch.take_prompts(), complete=complete)

    def _rescan(self, prompted: list[str], *, complete: bool) -> Findings:
        scan = self._scan()
        scan.only((), [*prompted, *self._postponed])
        self._postponed.clear()
        scan.everything(complete=complete)
        self._disposal.relinked.clear()
        findings = self._conclude(scan)
        findings.orphans = self._disposal.orphans.changed()
        findings.blind += self._mounts.blindness(standing=True) if self._mounts else []
        findings.moved = not self.is_in_place()
        if findings.moved:
            detail = "the workspace's folder was moved, removed or replaced"
            findings.blind.append(Blindness("unobserved", detail, (".",)))
        return findings

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._fd))
        except OSError:
            return False

    def is_quiet(self) -> bool:
        self._watch.collect()
        return not self._watch.has_prompts and not self._postponed

    def survey(self) -> Findings:
        with closing(LocalWorker(spell(self._path))) as fresh:
            fresh.attach()
            return fresh.rescan(complete=True)

    def look(self, paths: Collection[str]) -> Findings:
        findings = self._look(paths)
        findings.blind += self._mounts.blindness(standing=False) if self._mounts else []
        findings.reserved = self.sharing.reserved(paths) if self.sharing.views else {}
        findings.moved = not self.is_in_place()
        return findings

    def _look(self, paths: Collection[str]) -> Findings:
        self._folders.forget()
        prompted = self._watch.take_prompts()
        if self._watch.has_overflowed:
            return self._rescan(prompted, complete=False)
        prompted = self._due_now(prompted, paths)
        doubtful = [path for path in paths if not self.is_as_cached(path)]
        if not doubtful and not prompted:
            return Findings(blind=self._watch.take_blindness())
        scan = self._scan()
        scan.only(doubtful, prompted)
        return self._conclude(scan)

    def _due_now(self, prompted: list[str], asked: Collection[str]) -> list[str]:
        """Hashing a large file again for each line that somebody appends to it would leave no time for the agent."""
        if not prompted and not self._postponed:
            return prompted
        now, due = time.monotonic(), []
        for path in dict.fromkeys((*prompted, *self._postponed)):
            seen = self.cached(path)
            size = seen.entry.size if isinstance(seen, Seen) else 0
            if (
                size < _LARGE_BYTES
                or path in asked
                or self._postponed.setdefault(path, now + size / _REHASH_RATE) <= now
            ):
                self._postponed.pop(path, None)
                due.append(path)
        return due

    def is_as_cached(self, path: str) -> bool:
        """One call settles the usual case. It may pass through a link, but it reads and changes nothing."""
        parent, name = split(path)
        folder = self._top.descend(parent)
        seen = folder.children.get(name) if folder else None
        if folder is None and parent:
            # Its folder is about to be made, or is in the way.
            return self.is_as_cached(parent)
        try:
            stamp = cache.stamp_of(os.stat(unspell(path), dir_fd=self._fd, follow_symlinks=False))
        except OSError as error:
            # Only the watch can vouch that the folders above a missing file are as they were.
            return isinstance(error, FileNotFoundError) and seen is None and folder is not None and folder.watch >= 0
        return isinstance(seen, Seen) and seen.stamp == stamp and not seen.racy

    def _conclude(self, scan: Scan) -> Findings:
        findings = scan.findings
        findings.blind = self._watch.take_blindness()
        self._cache_changed |= bool(findings.listings)
        for listener in self.listeners if findings.listings else ():
            listener(
                [
                    (each.folder, name)
                    for each in findings.listings
                    for name in ([None] if each.complete else each.entries)
                ],
                False,
            )
        return findings

    def cached(self, path: str) -> Seen | Folder | None:
        """What was last reported for a path."""
        parent, name = split(path)
        folder = self._top.descend(parent)
        return folder.children.get(name) if folder and name else folder

    def prompts(self) -> list[str]:
        """What the next look will be about."""
        return self._watch.prompts()

    @property
    def has_prompts(self) -> bool:
        """Whether events were read, in passing, that no look has dealt with."""
        return self._watch.has_prompts

    def place_of(self, fd: int) -> str | None:
        """Where in the workspace an open file stands now."""
        path = spell(os.readlink(by_descriptor(fd).encode()))
        return below(spell(self._path), path) if os.fstat(fd).st_nlink else None

    def open_unchecked(self, path: str) -> int:
        """Whatever is there, for reading."""
        return open_below(self._fd, path)

    def enter(self, folder: str) -> entered:
        return entered(self._fd, folder)

    def _open_for_locking(self, path: str, for_writing: bool) -> int:
        parent, name = split(path)
        with self.enter(parent) as folder:
            if for_writing:
                with suppress(OSError):
                    return os.open(unspell(name), READ_FLAGS | os.O_RDWR, dir_fd=folder)
            return os.open(unspell(name), READ_FLAGS, dir_fd=folder)

    def distrust(self, path: str) -> None:
        if isinstance(seen := self.cached(path), Seen):
            seen.racy = True

    def sight(self, path: str) -> Sighting | None:
        parent, name = split(path)
        try:
            with entered(self._fd, parent) as fd:
                status = os.stat(unspell(name or "."), dir_fd=fd, follow_symlinks=False)
                return Sighting(
                    read_entry(fd, unspell(name), status), status.st_ino, status.st_mtime_ns, status.st_ctime_ns
                )
        except OSError as error:
            if error.errno in VANISHED:
                return None
            raise

    def read(self, path: str) -> Descriptor:
        parent, name = split(path)
        self._folders.forget(if_many=True)
        return Descriptor(open_file(self._folders[parent], unspell(name))[0])

    def stage(self, steps: Sequence[Step], modified_ns: int, *, later: bool = False) -> int:
        transaction = Transaction(self._top, self._folders, self._watch, self._disposal, modified_ns)
        try:
            transaction.unstaged = steps
            if not later:
                transaction.stage()
        except BaseException:
            transaction.close()
            raise
        ticket = next(self._tickets)
        self._staged[ticket] = transaction
        return ticket

    def stage_more(self, ticket: int, steps: Sequence[Step]) -> None:
        self._staged[ticket].unstaged = steps
        self._staged[ticket].stage()

    def unstage(self, ticket: int) -> None:
        self._staged.pop(ticket).close()

    def apply(self, tickets: Sequence[int]) -> list[Applied]:
        transactions = [self._staged.pop(ticket) for ticket in tickets]
        self._unsynced = self._cache_changed = True
        self._watch.collect()
        self._folders.forget()
        try:
            return [transaction.apply() for transaction in transactions]
        finally:
            self._folders.forget()
            self._watch.end_own_changes()
            for transaction in transactions:
                transaction.close()
            if self.listeners:
                changes = [change for transaction in transactions for change in transaction.changes]
                self.sharing.follow(changes)
                changed = [split(path) for change in changes for path in change.paths]
                for listener in self.listeners:
                    listener(changed, True)

    def abandon(self) -> None:
        self._folders.forget()
        while self._staged:
            self._staged.popitem()[1].close()

    def leftovers(self) -> list[Aside]:
        # What was applied before a kill has not been synced yet.
        self._unsynced = True
        names = (spell(os.fsencode(name)) for name in os.listdir(self._fd))
        return [Aside(name, name) for name in names if name.startswith(ASIDE_PREFIX)]

    def discard(self, aside: Aside) -> None:
        self._watch.own.add((self._top.watch, unspell(aside.name)))
        try:
            os.unlink(unspell(aside.name), dir_fd=self._fd)
        finally:
            self._watch.end_own_changes()

    def sync(self) -> None:
        if self._unsynced and self._fd >= 0:
            durable.sync_file_system(self._fd)
        self._unsynced = False

    def dump_cache(self) -> bytes | None:
        changed, self._cache_changed = self._cache_changed, False
        return cache.dump(self._top) if changed else None

    def load_cache(self, data: bytes) -> bool:
        top = cache.load(data)
        self._top = top or self._top
        return top is not None
