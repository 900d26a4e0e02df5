"""The worker that runs in the broker's own process."""

import os
from collections.abc import Collection, Sequence
from itertools import count

from broker.seam import ASIDE_PREFIX, Applied, Aside, Blindness, Findings, Sighting, Step
from broker.worker import cache
from broker.worker.apply import Transaction
from broker.worker.cache import Folder, Seen
from broker.worker.folders import VANISHED, entered, open_file, read_entry
from broker.worker.scan import Scan
from broker.worker.watch import Watch
from journal.paths import spell, split, unspell
from journal.storage import durable


class LocalWorker:
    """See `broker.seam.Worker` for what each call promises."""

    def __init__(self, workspace: str) -> None:
        self._path = unspell(workspace)
        self._top = Folder(None, "")
        self._fd = -1
        self._watch = Watch()
        # Inodes with several names, and the change time that the broker itself gave them.
        self._relinked: dict[int, int] = {}
        self._staged: dict[int, Transaction] = {}
        self._tickets = count()
        self._unsynced = False
        self._cache_changed = False

    def prompt_descriptor(self) -> int:
        return self._watch.fd

    def attach(self) -> None:
        self.detach()
        root = os.open("/", os.O_PATH)
        try:
            with entered(root, spell(self._path.lstrip(b"/"))) as fd:
                self._fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd)
        finally:
            os.close(root)

    def detach(self) -> None:
        self.abandon()
        self._watch.clear()
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1

    def close(self) -> None:
        self.detach()
        self._watch.close()

    def _scan(self) -> Scan:
        return Scan(self._top, self._fd, self._watch, self._relinked)

    def rescan(self, *, complete: bool) -> Findings:
        scan = self._scan()
        scan.only((), self._watch.take_prompts())
        scan.everything(complete=complete)
        self._relinked.clear()
        findings = self._conclude(scan)
        if not self._is_in_place():
            detail = "the workspace's folder was moved, removed or replaced"
            findings.blind.append(Blindness("unobserved", detail, (".",)))
        return findings

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._fd))
        except OSError:
            return False

    def look(self, paths: Collection[str]) -> Findings:
        prompted = self._watch.take_prompts()
        doubtful = [path for path in paths if not self._is_as_cached(path)]
        if not doubtful and not prompted:
            return Findings(blind=self._watch.take_blindness())
        scan = self._scan()
        scan.only(doubtful, prompted)
        return self._conclude(scan)

    def _is_as_cached(self, path: str) -> bool:
        """One call settles the usual case. It may pass through a link, but it reads and changes nothing."""
        parent, name = split(path)
        folder = self._top.descend(parent)
        seen = folder.children.get(name) if folder else None
        try:
            stamp = cache.stamp_of(os.stat(unspell(path), dir_fd=self._fd, follow_symlinks=False))
        except OSError as error:
            # Only the watch can vouch that the folders above a missing file are as they were.
            return isinstance(error, FileNotFoundError) and seen is None and folder is not None and folder.watch >= 0
        return isinstance(seen, Seen) and seen.stamp == stamp and not seen.racy

    def _conclude(self, scan: Scan) -> Findings:
        findings = scan.findings
        findings.blind = self._watch.take_blindness()
        self._cache_changed |= bool(scan.files_read or findings.listings)
        return findings

    def distrust(self, path: str) -> None:
        parent, name = split(path)
        folder = self._top.descend(parent)
        if folder and isinstance(seen := folder.children.get(name), Seen):
            seen.racy = True

    def sight(self, path: str) -> Sighting | None:
        parent, name = split(path)
        try:
            with entered(self._fd, parent) as fd:
                status = os.stat(unspell(name), dir_fd=fd, follow_symlinks=False)
                return Sighting(read_entry(fd, unspell(name), status), status.st_ino, status.st_mtime_ns)
        except OSError as error:
            if error.errno in VANISHED:
                return None
            raise

    def read(self, path: str) -> int:
        parent, name = split(path)
        with entered(self._fd, parent) as fd:
            return open_file(fd, unspell(name))[0]

    def stage(self, steps: Sequence[Step], modified_ns: int) -> int:
        transaction = Transaction(self._top, self._fd, self._watch, self._relinked, modified_ns)
        try:
            transaction.stage(steps)
        except BaseException:
            transaction.close()
            raise
        ticket = next(self._tickets)
        self._staged[ticket] = transaction
        return ticket

    def apply(self, ticket: int) -> Applied:
        transaction = self._staged.pop(ticket)
        self._unsynced = self._cache_changed = True
        try:
            return transaction.apply()
        finally:
            transaction.close()

    def abandon(self) -> None:
        while self._staged:
            self._staged.popitem()[1].close()

    def leftovers(self) -> list[Aside]:
        # What was applied before a kill has not been synced yet.
        self._unsynced = True
        names = (spell(os.fsencode(name)) for name in os.listdir(self._fd))
        return [Aside(name, name) for name in names if name.startswith(ASIDE_PREFIX)]

    def discard(self, aside: Aside) -> None:
        self._watch.collect()
        os.unlink(unspell(aside.name), dir_fd=self._fd)
        self._watch.collect({(self._top.watch, unspell(aside.name))})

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
