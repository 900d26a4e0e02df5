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

from broker.seam import ASIDE_PREFIX, Applied, Aside, Content, Step
from broker.worker import git_index
from broker.worker.cache import Folder, Seen, stamp_of
from broker.worker.folders import (
    EXCHANGE,
    FOLDER_FLAGS,
    NOREPLACE,
    by_descriptor,
    entered,
    open_file,
    read_entry,
    rename,
)
from broker.worker.watch import Watch
from journal.entries import Change, Entry, is_folder
from journal.paths import split, unspell
from journal.storage.durable import write_all

# Keeps the broker's own events well below the kernel's default queue of 16,384.
_STEPS_PER_COLLECT = 1000
_COPY_BYTES = 1 << 30


class Transaction:
    """The steps of one request."""

    def __init__(self, top: Folder, top_fd: int, watch: Watch, relinked: dict[int, int], modified_ns: int) -> None:
        self._top = top
        self._top_fd = top_fd
        self._watch = watch
        self._relinked = relinked
        self._modified_ns = modified_ns
        self._steps: list[tuple[Change, tuple[int, int]]] = []
        self._files: list[int] = []
        self._undo: list[Callable[[], None]] = []
        self._asides: list[tuple[Aside, Change]] = []
        self._own: set[tuple[int, bytes]] = set()

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())

    def stage(self, steps: Sequence[Step]) -> None:
        for step in steps:
            change, file = step.change, (-1, -1)
            with entered(self._top_fd, step.near) as near:
                if step.content is not None:
                    file = self._new_file(near, step.content, change, step.near == split(change.path)[0])
                elif change.op != "chmod":
                    _require_writable(near)
                elif step.near == split(change.path)[0]:
                    _require_owned(near, unspell(split(change.path)[1]))
            if change.before and change.op != "chmod":
                _require_writable(self._top_fd)
            self._steps.append((change, file))

    def _new_file(self, near: int, content: Content, change: Change, in_place: bool) -> tuple[int, int]:
        """A descriptor and its inode. The file has no name, so the tree shows nothing before the record is durable."""
        assert change.after
        file = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=near)
        self._files.append(file)
        status = os.fstat(file)
        self._watch.staged.add(b"#%d" % status.st_ino)
        if isinstance(content, bytes):
            write_all(file, content)
        else:
            offset = 0
            while sent := os.sendfile(file, content, offset, _COPY_BYTES):
                offset += sent
        if change.before and in_place:
            # As an editor does, keep the owner where the kernel lets us.
            with suppress(OSError):
                old = os.stat(unspell(split(change.path)[1]), dir_fd=near, follow_symlinks=False)
                if (old.st_uid, old.st_gid) != (status.st_uid, status.st_gid):
                    os.fchown(file, old.st_uid, old.st_gid)
        os.fchmod(file, change.after.mode)
        os.utime(file, ns=(self._modified_ns, self._modified_ns))
        return file, status.st_ino

    def apply(self) -> Applied:
        applied = Applied()
        self._watch.collect()
        for count, (change, file) in enumerate(self._steps, 1):
            try:
                self._step(change, file)
            except OSError as error:
                applied.failure = f"the {change.op} of '{change.path}' failed: {error.strerror}"
                break
            if count % _STEPS_PER_COLLECT == 0:
                self._watch.collect(self._own)
        for undo in self._undo[::-1] if applied.failure else ():
            # What cannot be taken back is found by the rescan that follows a failure.
            with suppress(OSError):
                undo()
        for count, (aside, change) in enumerate(self._asides, 1):
            if not self._drop_if_stored(aside, change):
                applied.asides.append(aside)
            if count % _STEPS_PER_COLLECT == 0:
                self._watch.collect(self._own)
        self._watch.collect(self._own)
        return applied

    def _step(self, change: Change, file: tuple[int, int]) -> None:
        if change.op == "rename":
            self._rename(change)
        elif change.op == "chmod":
            self._chmod(change)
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
        name = ASIDE_PREFIX + os.urandom(8).hex()
        self._asides.append((Aside(name, change.destination), change))
        self._own.add((self._top.watch, name.encode()))
        return name

    def _move(self, source: str, target: str, flags: int) -> None:
        (_, source_parent, _, source_name), (_, target_parent, _, target_name) = map(self._touch, (source, target))
        with entered(self._top_fd, source_parent) as source_fd, entered(self._top_fd, target_parent) as target_fd:
            rename(source_fd, source_name, target_fd, target_name, flags)
        self._undo.append(lambda: self._move(target, source, flags))

    def _refuse_folder(self, aside: str) -> None:
        if stat.S_ISDIR(os.stat(aside, dir_fd=self._top_fd, follow_symlinks=False).st_mode):
            raise OSError(errno.EISDIR, "somebody has put a folder there")

    def _put(self, change: Change, file: int, inode: int) -> None:
        assert change.after
        aside = self._new_aside(change)
        if change.after.type == "link":
            os.symlink(unspell(change.after.target), aside, dir_fd=self._top_fd)
        else:
            os.link(by_descriptor(file), aside, dst_dir_fd=self._top_fd, follow_symlinks=True)
        folder, parent, name, raw = self._touch(change.path)
        with entered(self._top_fd, parent) as fd:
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
            folder.children[name] = self._seen(fd, change.path, change.after, (inode, self._modified_ns))

    def _remember(self, path: str, entry: Entry, earlier: Seen) -> None:
        """Enter in the cache a file that was moved or given a new mode."""
        folder, parent, name, _ = self._touch(path)
        with entered(self._top_fd, parent) as fd:
            folder.children[name] = self._seen(
                fd, path, entry, (None if earlier.racy else earlier.stamp[0], earlier.stamp[2])
            )

    def _seen(self, folder: int, path: str, entry: Entry, expected: tuple[int | None, int]) -> Seen:
        """Trusted only with the `expected` inode and modification time: else somebody has had a hand in it."""
        name = unspell(split(path)[1])
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if status.st_nlink > 1:
            self._relinked[status.st_ino] = status.st_ctime_ns
        trusted = (status.st_ino, status.st_mtime_ns) == expected and status.st_size == entry.size
        staged = git_index.staged_digest(folder, name) if git_index.is_index(path) else None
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
        with entered(self._top_fd, parent) as fd:
            os.rmdir(raw, dir_fd=fd)
        folder.children.pop(name, None)

    def _mkdir(self, path: str, mode: int) -> None:
        folder, parent, name, raw = self._touch(path)
        with entered(self._top_fd, parent) as parent_fd:
            os.mkdir(raw, 0o700, dir_fd=parent_fd)
            fd = os.open(raw, FOLDER_FLAGS, dir_fd=parent_fd)
        try:
            os.fchmod(fd, mode)
            status = os.fstat(fd)
            made = folder.children[name] = Folder(folder, name, status.st_ino, mode)
            self._watch.add(made, fd)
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
        (source, _, source_name, _), (target, _, name, _) = map(self._touch, change.paths)
        moved = source.children.pop(source_name, None)
        if isinstance(moved, Folder):
            moved.parent, moved.name = target, name
            target.children[name] = moved
        elif moved:
            self._remember(change.to, change.after, moved)

    def _chmod(self, change: Change) -> None:
        assert change.before and change.after
        folder, parent, name, raw = self._touch(change.path)
        with entered(self._top_fd, parent) as parent_fd:
            if is_folder(change.after):
                fd = os.open(raw, FOLDER_FLAGS, dir_fd=parent_fd)
            else:
                fd, status = open_file(parent_fd, raw)
            self._files.append(fd)
            if not is_folder(change.after) and status.st_nlink > 1:
                # Its other names, which may lie outside the workspace, keep their mode.
                self._put(change, *self._new_file(parent_fd, fd, change, in_place=True))
                return
        os.fchmod(fd, change.after.mode)
        self._undo.append(partial(os.fchmod, fd, change.before.mode))
        known = folder.children.get(name)
        if isinstance(known, Folder):
            known.mode = change.after.mode
        elif known:
            self._remember(change.path, change.after, known)

    def _drop_if_stored(self, aside: Aside, change: Change) -> bool:
        """Remove what lies aside if it is the change's old or new version."""
        name = aside.name.encode()
        try:
            status = os.stat(name, dir_fd=self._top_fd, follow_symlinks=False)
            found = read_entry(self._top_fd, name, status)
            if is_folder(found) or found not in (change.before, change.after):
                return False
            self._unlink(name, status)
        except FileNotFoundError:
            pass
        except OSError:
            return False
        return True

    def _unlink(self, name: bytes, status: os.stat_result) -> None:
        if status.st_nlink == 1:
            os.unlink(name, dir_fd=self._top_fd)
            return
        # Losing a name moves the change time of a file's other names, and that is no outside touch.
        self._files.append(fd := os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._top_fd))
        os.unlink(name, dir_fd=self._top_fd)
        self._relinked[status.st_ino] = os.fstat(fd).st_ctime_ns
        os.close(self._files.pop())


def _require_writable(folder: int) -> None:
    if not os.access(".", os.W_OK | os.X_OK, dir_fd=folder):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _require_owned(folder: int, name: bytes) -> None:
    with suppress(FileNotFoundError):
        if os.geteuid() not in (0, os.stat(name, dir_fd=folder, follow_symlinks=False).st_uid):
            raise OSError(errno.EPERM, "another user owns it")
