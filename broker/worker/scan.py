"""Comparing the real tree with the stat cache."""

import os
import stat
from collections.abc import Iterable
from concurrent.futures import Future

from broker import git_index
from broker.protocol.replies import Progress
from broker.seam import Findings, Listing
from broker.worker.cache import Folder, Seen, is_racy, stamp_of
from broker.worker.folders import FOLDER_FLAGS, OPAQUE, VANISHED, open_file, read_ahead, read_entry, staged_in_index
from broker.worker.hashing import LARGE_BYTES, Hashing
from broker.worker.watch import Watch
from journal.entries import Entry
from journal.paths import can_hold_names, join, spell, unspell

_ENDPOINTS = ("socket", "fifo")


class _Wanted(dict[str, "_Wanted"]):
    """The names to look at in one folder."""

    prompted = False


class Scan:
    """One pass. It brings the cache up to date, and `findings` says what differed."""

    def __init__(self, top: Folder, top_fd: int, watch: Watch, relinked: dict[int, int], progress: Progress) -> None:
        self._top = top
        self._top_fd = top_fd
        self._device = os.fstat(top_fd).st_dev
        self._watch = watch
        self._relinked = relinked
        self._complete = False
        self._hashing: Hashing | None = None
        self._findings = Findings()
        self._progress = progress

    @property
    def findings(self) -> Findings:
        found = self._findings
        found.listings = [listing for listing in found.listings if listing.entries or listing.complete]
        return found

    def everything(self, *, complete: bool) -> None:
        self._complete = complete
        with Hashing(self._progress) as self._hashing:
            self._visit(self._top, self._top_fd, "", None, complete)
        self._hashing = None

    def only(self, paths: Iterable[str], prompted: Iterable[str]) -> None:
        wanted = _Wanted()
        for is_prompt, group in ((False, paths), (True, prompted)):
            for path in group:
                level = wanted
                for name in path.split("/"):
                    level = level.setdefault(name, _Wanted())
                level.prompted |= is_prompt
        self._visit(self._top, self._top_fd, "", wanted, False)

    def _visit(self, folder: Folder, fd: int, path: str, wanted: _Wanted | None, complete: bool) -> None:
        listing = Listing(path, complete)
        self._findings.listings.append(listing)
        if wanted is not None:
            for name, below in wanted.items():
                self._examine(folder, fd, listing, name, below)
            return
        # Watch first: what appears after this is reported, and what appeared before it is listed.
        self._watch.add(folder, fd)
        status, children, lstat = os.fstat(fd), folder.children, os.lstat
        names, is_racy_now = list(children), is_racy(status)
        if complete or status.st_ctime_ns != folder.listed_ns:
            names = [name if name.isascii() else spell(os.fsencode(name)) for name in os.listdir(fd)]
            if not children:
                read_ahead(fd, names)
            names += children.keys() - names
        folder.listed_ns = 0
        for name in names:
            known = children.get(name)
            # Nearly all of a rescan is this.
            if type(known) is Seen and known.entry.sha256 and not (known.racy or complete) and name.isascii():
                try:
                    if stamp_of(lstat(name, dir_fd=fd)) == known.stamp:
                        continue
                except (OSError, ValueError):
                    pass
            self._examine(folder, fd, listing, name, None)
        if not is_racy_now and len(children) == len(names):
            folder.listed_ns = status.st_ctime_ns

    def _examine(self, folder: Folder, fd: int, listing: Listing, name: str, wanted: _Wanted | None) -> None:
        known = folder.children.get(name)
        prompted = wanted is not None and wanted.prompted
        raw = unspell(name)
        try:
            status = os.stat(raw, dir_fd=fd, follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode) and self._enter(folder, fd, listing, name, status, wanted):
                return
            if known is None and status.st_size > LARGE_BYTES and self._hash_later(folder, fd, listing, name, status):
                return
            stamp = stamp_of(status)
            if isinstance(known, Seen) and known.stamp == stamp and not known.racy and not prompted:
                seen = known
            else:
                racy = is_racy(status)
                entry = OPAQUE if stat.S_ISDIR(status.st_mode) else read_entry(fd, raw, status)
                # A file that the broker itself made unreadable is still what it was.
                unread = entry is OPAQUE and isinstance(known, Seen) and known.stamp == stamp
                seen = known if unread and isinstance(known, Seen) else Seen(entry, stamp, racy)
                self._progress.files += 1
                self._progress.bytes += entry.size
        except PermissionError:
            seen = Seen(OPAQUE, (0, 0, 0, 0, 0))
        except OSError as error:
            if error.errno not in VANISHED:
                raise
            if known or prompted:
                self._replace(folder, listing, name, None)
            return

        if seen is not known:
            self._renew(folder, fd, listing, name, seen, prompted)
        if listing.complete:
            listing.entries[name] = seen.entry
        if seen.entry.type == "opaque":
            self._findings.opaque.append(join(listing.folder, name))
        elif seen.entry.type in _ENDPOINTS:
            self._findings.endpoints.append(join(listing.folder, name))

    def _hash_later(self, folder: Folder, fd: int, listing: Listing, name: str, status: os.stat_result) -> bool:
        """For a new file. The cache lacks it until then, so a scan that fails leaves nothing half known."""
        is_plain = stat.S_ISREG(status.st_mode) and not git_index.is_index(join(listing.folder, name))
        if not is_plain or not self._hashing:
            return False
        racy = is_racy(status)
        try:
            file, _ = open_file(fd, unspell(name))
        except PermissionError:
            return False

        def take(hashed: Future[Entry]) -> None:
            try:
                self._replace(folder, listing, name, Seen(hashed.result(), stamp_of(status), racy))
            except OSError as error:
                if not isinstance(error, PermissionError) and error.errno not in VANISHED:
                    raise
                self._replace(folder, listing, name, Seen(OPAQUE, (0, 0, 0, 0, 0)))
                self._findings.opaque.append(join(listing.folder, name))

        return self._hashing.start(file, status, take)

    def _renew(self, folder: Folder, fd: int, listing: Listing, name: str, seen: Seen, prompted: bool) -> None:
        known = folder.children.get(name)
        if git_index.is_index(join(listing.folder, name)):
            seen.staged = staged_in_index(fd, unspell(name))
            if (
                seen.staged
                and isinstance(known, Seen)
                and (known.staged, known.entry.mode) == (seen.staged, seen.entry.mode)
            ):
                listing.refreshed.append(name)
        if isinstance(known, Seen) and known.entry == seen.entry and not prompted:
            inode, changed = seen.stamp[:2]
            # Nothing is claimed about the inside of an opaque entry, so its times mean nothing.
            if known.stamp == seen.stamp or self._relinked.get(inode) == changed or seen.entry == OPAQUE:
                folder.children[name] = seen
                return
        self._replace(folder, listing, name, seen)

    def _replace(self, folder: Folder, listing: Listing, name: str, new: Seen | Folder | None) -> None:
        old = folder.children.pop(name, None)
        if isinstance(old, Folder):
            self._watch.drop(old)
        if new:
            folder.children[name] = new
        entry = Entry("folder", new.mode) if isinstance(new, Folder) else new.entry if new else None
        listing.entries[name] = entry
        if old or not new:
            listing.touched.append(name)
        is_plain = entry is None or (entry.type == "file" and not entry.mode & 0o7111)
        if is_plain and not isinstance(old, Folder) and git_index.is_index_lock(join(listing.folder, name)):
            listing.refreshed.append(name)

    def _enter(
        self,
        parent: Folder,
        parent_fd: int,
        listing: Listing,
        name: str,
        status: os.stat_result,
        wanted: _Wanted | None,
    ) -> bool:
        """Examine a folder. False if it is opaque."""
        path = join(listing.folder, name)
        if status.st_dev != self._device or not can_hold_names(path):
            return False
        folder, mode = parent.children.get(name), stat.S_IMODE(status.st_mode)
        if mode & 0o500 != 0o500 and not os.access(unspell(name), os.R_OK | os.X_OK, dir_fd=parent_fd):
            # One that the broker itself closed keeps what was known of it.
            if not isinstance(folder, Folder) or (folder.inode, folder.mode) != (status.st_ino, mode):
                return False
            if listing.complete:
                listing.entries[name] = Entry("folder", mode)
            self._findings.opaque.append(path)
            return True
        try:
            fd = os.open(unspell(name), FOLDER_FLAGS, dir_fd=parent_fd)
        except PermissionError:
            return False
        try:
            if not isinstance(folder, Folder) or folder.inode != status.st_ino:
                folder = Folder(parent, name, status.st_ino, mode)
                self._replace(parent, listing, name, folder)
                self._visit(folder, fd, path, None, True)
                return True
            prompted = wanted is not None and wanted.prompted
            if folder.mode != mode or prompted:
                listing.touched.append(name)
            if folder.mode != mode or prompted or listing.complete:
                listing.entries[name] = Entry("folder", mode)
            folder.mode = mode
            # A prompt may mean a new folder that was given the old one's inode.
            if wanted is None or prompted:
                self._visit(folder, fd, path, None, self._complete)
            if wanted:
                self._visit(folder, fd, path, wanted, False)
            return True
        finally:
            os.close(fd)
