"""Changing the real tree without clobbering.

Rename has no compare-and-swap. So whatever a step displaces is moved aside, read, and removed only if it is what the
record says, whose bytes are stored. Anything else is left aside for the keeper to store.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from random import getrandbits

from msgspec.structs import replace

from broker import git_index
from broker.seam import ASIDE_PREFIX, Applied, Aside, Step
from broker.worker.cache import Folder, Seen, stamp_of
from broker.worker.disposal import Disposal
from broker.worker.folders import (
    EXCHANGE,
    FOLDER_FLAGS,
    NOREPLACE,
    OpenFolders,
    by_descriptor,
    open_file,
    read_entry,
    rename,
    staged_in_index,
)
from broker.worker.watch import Watch
from journal.entries import Change, Entry, is_folder
from journal.paths import split, unspell
from journal.storage.deltas import Delta
from journal.storage.durable import SyncFailed, copy_all, sync_data, write_all

_NODE_TYPES = {"fifo": stat.S_IFIFO, "socket": stat.S_IFSOCK}

# A new file's descriptor and inode, or the difference to make in place.
_Staged = tuple[int, int] | Delta


class _Torn(OSError):
    """A file is neither its old version nor its new one. This ends the commit, and recovery writes it whole."""


class Transaction:
    """The steps of one request."""

    def __init__(self, top: Folder, folders: OpenFolders, watch: Watch, disposal: Disposal, modified_ns: int) -> None:
        self._top, self._folders, self._watch, self._disposal = top, folders, watch, disposal
        self._own, self._written = watch.own, watch.written
        self._top_fd = self._folders[""]
        self._modified_ns = modified_ns
        self.unstaged: Sequence[Step] = ()
        self._steps: list[tuple[Change, _Staged]] = []
        self._files: list[int] = []
        self._undo: list[Callable[[], None]] = []
        self._asides: list[tuple[Aside, Change]] = []

    @property
    def changes(self) -> list[Change]:
        return [change for change, _ in self._steps]

    def close(self) -> None:
        # They refer back to this object, and would keep its contents until cycles are collected.
        self._undo.clear()
        while self._files:
            os.close(self._files.pop())

    def stage(self) -> None:
        steps, self.unstaged = self.unstaged, ()
        for step in steps:
            change, content = step.change, step.content
            parent, name = split(change.destination)
            staged: _Staged = content if isinstance(content, Delta) else (-1, -1)
            # A folder that earlier steps have yet to make or to open up is not there to be asked.
            settled = step.near == parent
            near = self._folders[step.near]
            if isinstance(content, (bytes, int)):
                usable = settled or self._folders.is_writable(step.near)
                staged = self._new_file(near if usable else self._top_fd, content, change, in_place=settled)
            elif settled and change.op in ("chmod", "touch"):
                _require_owned(near, unspell(name))
            elif settled and content is None:
                self._require_writable(parent)
            self._steps.append((change, staged))
            self._folders.forget(if_many=True)
        # New and displaced files pass through the top folder.
        if any(step.change.op not in ("mkdir", "chmod", "touch") for step in steps):
            self._require_writable("")

    def _require_writable(self, folder: str) -> None:
        if not self._folders.is_writable(folder):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    def _time_of(self, change: Change) -> int:
        return int(change.mtime) if change.mtime else self._modified_ns

    def _new_file(self, near: int, content: bytes | int, change: Change, *, in_place: bool) -> tuple[int, int]:
        """A descriptor and its inode. The file has no name, so the tree shows nothing before the record is durable."""
        assert change.after
        file = os.open(".", os.O_TMPFILE | os.O_WRONLY, change.after.mode & 0o777, dir_fd=near)
        self._files.append(file)
        status = os.fstat(file)
        self._watch.staged.add(b"#%d" % status.st_ino)
        if isinstance(content, bytes):
            write_all(file, content)
        else:
            copy_all(file, content, will_be_synced=True)
        if change.before and in_place:
            # As an editor does, keep the owner where the kernel lets us.
            with suppress(OSError):
                old = os.stat(unspell(split(change.path)[1]), dir_fd=near, follow_symlinks=False)
                if (old.st_uid, old.st_gid) != (status.st_uid, status.st_gid):
                    os.fchown(file, old.st_uid, old.st_gid)
        if stat.S_IMODE(status.st_mode) != change.after.mode:
            os.fchmod(file, change.after.mode)
        os.utime(file, ns=(self._time_of(change),) * 2)
        return file, status.st_ino

    def apply(self) -> Applied:
        applied = Applied()
        if self.unstaged:
            path = self.unstaged[0].change.path
            try:
                self.stage()
            except OSError as error:
                return Applied(f"the change to '{path}' failed: {error.strerror}")
        for change, file in self._steps:
            try:
                self._step(change, file)
            except (SyncFailed, _Torn):
                raise
            except OSError as error:
                applied.failure = f"the {change.op} of '{change.path}' failed: {error.strerror}"
                break
            self._watch.keep_up()
        for undo in self._undo[::-1] if applied.failure else ():
            # What cannot be taken back is found by the rescan that follows a failure.
            with suppress(OSError):
                self._folders.forget()
                undo()
        for aside, change in self._asides:
            if not self._disposal.drop_if_stored(self._top_fd, aside, change):
                applied.asides.append(aside)
            self._watch.keep_up()
        return applied

    def _step(self, change: Change, file: _Staged) -> None:
        self._folders.forget(if_many=True)
        if isinstance(file, Delta):
            self._patch(change, file)
        elif change.op == "rename":
            self._rename(change)
        elif change.op in ("chmod", "touch"):
            self._set_attribute(change)
        elif change.after is None:
            self._remove(change)
        elif change.op == "mkdir":
            self._mkdir(change.path, change.after.mode)
            self._undo.append(lambda: self._rmdir(change.path))
        else:
            self._put(change, *file)

    def _touch(self, path: str) -> tuple[Folder, str, str, bytes]:
        """Announce a change to `path`. Returns its folder in the cache, that folder's path, and its name twice."""
        parent, name = split(path)
        # Recovery changes places that the cache has yet to see.
        folder = self._top.descend(parent) or Folder(None, "")
        raw = unspell(name)
        self._own.add((folder.watch, raw))
        return folder, parent, name, raw

    def _new_aside(self, change: Change) -> str:
        name = f"{ASIDE_PREFIX}{getrandbits(64):016x}"
        self._asides.append((Aside(name, change.destination), change))
        self._own.add((self._top.watch, name.encode()))
        return name

    def _move(self, source: str, target: str, flags: int) -> None:
        (_, source_parent, _, source_name), (_, target_parent, _, target_name) = map(self._touch, (source, target))
        source_fd = self._folders[source_parent]
        target_fd = self._folders[target_parent]
        rename(source_fd, source_name, target_fd, target_name, flags)
        self._undo.append(lambda: self._move(target, source, flags))

    def _refuse_folder(self, aside: str) -> None:
        if stat.S_ISDIR(os.stat(aside, dir_fd=self._top_fd, follow_symlinks=False).st_mode):
            raise OSError(errno.EISDIR, "somebody has put a folder there")

    def _put(self, change: Change, file: int, inode: int) -> None:
        assert change.after
        if file >= 0 and not change.before and self._create(change, file, inode):
            return
        aside = self._new_aside(change)
        if change.after.type == "link":
            os.symlink(unspell(change.after.target), aside, dir_fd=self._top_fd)
        elif change.after.type in _NODE_TYPES:
            os.mknod(aside, _NODE_TYPES[change.after.type] | 0o600, dir_fd=self._top_fd)
            os.chmod(aside, change.after.mode, dir_fd=self._top_fd)
        else:
            os.link(by_descriptor(file), aside, dst_dir_fd=self._top_fd, follow_symlinks=True)
        folder, parent, name, raw = self._touch(change.path)
        fd = self._folders[parent]
        flags = EXCHANGE if change.before else NOREPLACE
        try:
            rename(self._top_fd, aside.encode(), fd, raw, flags)
        except (FileExistsError, FileNotFoundError):
            # Somebody made or removed the file an instant ago.
            flags = NOREPLACE if change.before else EXCHANGE
            rename(self._top_fd, aside.encode(), fd, raw, flags)
        self._undo.append(partial(self._move, change.path, aside, flags))
        if flags == EXCHANGE:
            self._refuse_folder(aside)
        else:
            self._asides.pop()
            self._undo.append(partial(self._asides.append, (Aside(aside, change.path), change)))
        folder.children[name] = self._seen(fd, change.path, change.after, (inode, self._time_of(change)))

    def _create(self, change: Change, file: int, inode: int) -> bool:
        """A link replaces nothing, so a new file needs no detour. False if somebody was quicker."""
        assert change.after
        folder, parent, name, raw = self._touch(change.path)
        fd = self._folders[parent]
        try:
            os.link(by_descriptor(file), raw, dst_dir_fd=fd, follow_symlinks=True)
        except FileExistsError:
            return False
        self._undo.append(lambda: self._move(change.path, self._new_aside(change), NOREPLACE))
        folder.children[name] = self._seen(fd, change.path, change.after, (inode, self._time_of(change)))
        return True

    def _remember(self, path: str, entry: Entry, earlier: Seen) -> None:
        """Enter in the cache a file that was moved."""
        folder, parent, name, _ = self._touch(path)
        fd = self._folders[parent]
        folder.children[name] = self._seen(
            fd, path, entry, (None if earlier.racy else earlier.stamp[0], earlier.stamp[2])
        )

    def _seen(self, folder: int, path: str, entry: Entry, expected: tuple[int | None, int]) -> Seen:
        """Trusted only with the `expected` inode and modification time: else somebody has had a hand in it."""
        name = unspell(split(path)[1])
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if status.st_nlink > 1:
            self._disposal.relinked[status.st_ino] = status.st_ctime_ns
        trusted = (status.st_ino, status.st_mtime_ns) == expected and status.st_size == entry.size
        staged = staged_in_index(folder, name) if git_index.is_index(path) else None
        return Seen(entry, stamp_of(status), not trusted, staged)

    def _remove(self, change: Change) -> None:
        assert change.before
        if is_folder(change.before):
            self._rmdir(change.path)
            self._undo.append(partial(self._mkdir, change.path, change.before.mode))
            return
        aside = self._new_aside(change)
        self._move(change.path, aside, NOREPLACE)
        self._refuse_folder(aside)
        folder, _, name, _ = self._touch(change.path)
        folder.children.pop(name, None)

    def _rmdir(self, path: str) -> None:
        folder, parent, name, raw = self._touch(path)
        fd = self._folders[parent]
        os.rmdir(raw, dir_fd=fd)
        self._folders.forget()
        folder.children.pop(name, None)

    def _mkdir(self, path: str, mode: int) -> None:
        folder, parent, name, raw = self._touch(path)
        parent_fd = self._folders[parent]
        os.mkdir(raw, 0o700, dir_fd=parent_fd)
        fd = os.open(raw, FOLDER_FLAGS, dir_fd=parent_fd)
        try:
            made = folder.children[name] = Folder(folder, name, os.fstat(fd).st_ino, mode)
            self._watch.add(made, fd)
            os.fchmod(fd, mode)
        finally:
            os.close(fd)

    def _rename(self, change: Change) -> None:
        assert change.after
        if change.before:
            # An exchange keeps the replacement atomic, and leaves the old file at the source.
            self._move(change.path, change.to, EXCHANGE)
            aside = self._new_aside(change)
            self._move(change.path, aside, NOREPLACE)
            self._refuse_folder(aside)
        else:
            self._move(change.path, change.to, NOREPLACE)
        if is_folder(change.after):
            self._folders.forget()
        (source, _, source_name, _), (target, _, name, _) = map(self._touch, change.paths)
        moved = source.children.pop(source_name, None)
        if isinstance(moved, Folder):
            moved.parent, moved.name = target, name
            target.children[name] = moved
        elif moved:
            self._remember(change.to, change.after, moved)

    def _set_attribute(self, change: Change) -> None:
        """A chmod or a touch."""
        assert change.before and change.after
        folder, parent, name, raw = self._touch(change.path)
        known = folder.children.get(name)
        parent_fd = self._folders[parent]
        self._files.append(fd := os.open(raw, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent_fd))
        status = os.fstat(fd)
        if stat.S_ISLNK(status.st_mode) != (change.after.type == "link"):
            raise OSError(errno.ELOOP, "somebody has put something else there")
        modified_ns = self._time_of(change) if change.op == "touch" else status.st_mtime_ns
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            # Its other names, which may lie outside the workspace, keep their mode and time.
            self._put_copy(replace(change, mtime=str(modified_ns)), parent_fd, raw)
            return
        if change.op == "touch":
            os.utime(raw, ns=(modified_ns, modified_ns), dir_fd=parent_fd, follow_symlinks=False)
        else:
            os.chmod(by_descriptor(fd), change.after.mode)
            self._undo.append(partial(os.chmod, by_descriptor(fd), change.before.mode))
        if isinstance(known, Folder):
            known.mode = change.after.mode
        elif known:
            trusted = not known.racy and known.stamp == stamp_of(status)
            expected = (status.st_ino if trusted else None, modified_ns)
            folder.children[name] = self._seen(parent_fd, change.path, change.after, expected)

    def _put_copy(self, change: Change, parent: int, name: bytes, delta: Delta | None = None) -> None:
        source, status = open_file(parent, name)
        try:
            file, inode = self._new_file(parent, source, change, in_place=True)
        finally:
            os.close(source)
        if delta:
            delta.apply(file, status.st_size)
            os.utime(file, ns=(self._time_of(change),) * 2)
        else:
            # These bytes are not stored, so recovery could not bring them back.
            sync_data(file)
        self._put(change, file, inode)

    def _patch(self, change: Change, delta: Delta) -> None:
        """Change a file in place, if it is the stored version and has no other name."""
        assert change.before and change.after
        folder, parent, name, raw = self._touch(change.path)
        known = folder.children.get(name)
        parent_fd = self._folders[parent]
        status = os.stat(raw, dir_fd=parent_fd, follow_symlinks=False)
        vouched = isinstance(known, Seen) and not known.racy and known.stamp == stamp_of(status)
        is_own = os.geteuid() in (0, status.st_uid) and stat.S_ISREG(status.st_mode)
        if status.st_nlink == 1 and is_own and status.st_mode & 0o600 != 0o600:
            # The agent's descriptor is older than the mode.
            self._files.append(held := os.open(raw, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent_fd))
            os.chmod(by_descriptor(held), stat.S_IMODE(status.st_mode) | 0o600)
            self._undo.append(partial(os.chmod, by_descriptor(held), stat.S_IMODE(status.st_mode)))
            status = os.fstat(held)
        if not vouched and read_entry(parent_fd, raw, status).sha256 != change.before.sha256:
            raise OSError(errno.ESTALE, "somebody changed it at the same moment")
        if status.st_nlink > 1 or not is_own:
            self._put_copy(change, parent_fd, raw, delta)
            return
        fd = os.open(raw, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
        try:
            if stamp_of(os.fstat(fd)) != stamp_of(status):
                raise OSError(errno.ESTALE, "somebody changed it at the same moment")
            self._written.add((folder.watch, raw))
            _patch_wholly(fd, delta, status.st_size)
            if change.after.mode != stat.S_IMODE(status.st_mode):
                os.fchmod(fd, change.after.mode)
            os.utime(fd, ns=(self._time_of(change),) * 2)
        finally:
            os.close(fd)
        expected = (status.st_ino, self._time_of(change))
        folder.children[name] = self._seen(parent_fd, change.path, change.after, expected)


def _patch_wholly(fd: int, delta: Delta, size: int) -> None:
    back = delta.undoing(fd, size)
    try:
        delta.apply(fd, size)
    except OSError as error:
        if back is None:
            raise _Torn(*error.args) from error
        try:
            back.apply(fd, os.fstat(fd).st_size)
        except OSError:
            raise _Torn(*error.args) from error
        raise


def _require_owned(folder: int, name: bytes) -> None:
    with suppress(FileNotFoundError):
        if os.geteuid() not in (0, os.stat(name, dir_fd=folder, follow_symlinks=False).st_uid):
            raise OSError(errno.EPERM, "another user owns it")
