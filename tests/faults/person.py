"""Somebody who works in the tree beside the broker."""

import os
import stat
from hashlib import sha256
from typing import NamedTuple

from broker.seam import ASIDE_PREFIX

FILES, FOLDERS = "abcdef", "pqr"


class Edited(NamedTuple):
    """Noted before the edit begins. Until the broker writes it again, `path` may hold anything."""

    time_ns: int
    path: str


class Edit(NamedTuple):
    path: str
    # A file's bytes, a folder's inode, or None after a removal.
    left: bytes | int | None
    changed_folder: bool

    def stands_in(self, top, before):
        """A rename that recovery makes may have carried it elsewhere, or another file to where it was."""
        found = listing(top)
        if isinstance(self.left, int):
            return self.left in (os.lstat(top / path).st_ino for path in found)
        return (
            self.left in found.values() if self.left else self.path not in found or found[self.path] in before.values()
        )


def listing(top, folder=""):
    """Path -> bytes for a file, None for a folder, and text for anything else."""
    found = {}
    for name in sorted(os.listdir(f"{top}/{folder}")):
        path = folder + name
        mode = os.lstat(f"{top}/{path}").st_mode
        if stat.S_ISDIR(mode):
            found |= {path: None} | listing(top, path + "/")
        elif stat.S_ISREG(mode):
            with open(f"{top}/{path}", "rb") as file:
                found[path] = file.read()
        else:
            found[path] = "other"
    return found


def files_in(found):
    return {path: content for path, content in found.items() if isinstance(content, bytes)}


def digest(content):
    return sha256(content).hexdigest()


def some_path(found, random, names=FILES):
    """In a folder that exists."""
    folders = [f"{path}/" for path, content in found.items() if content is None and path.count("/") < 2]
    return random.choice(["", *folders]) + random.choice(names)


class Person:
    def __init__(self, disk, random):
        self._disk, self._random = disk, random
        self._top = disk.folder / "work"

    def edit(self, path=None):
        """Syncs nothing. Returns the edit, if one was possible."""
        random, found = self._random, listing(self._top)
        kind = random.choice(("overwrite", "overwrite", "save", "remove", "mkdir"))
        if kind == "mkdir" and not path:
            path = some_path(found, random, FOLDERS)
        own = [path for path in files_in(found) if not path.startswith(ASIDE_PREFIX)]
        path = path or random.choice([*own, some_path(found, random)])
        place, is_file = self._top / path, path in files_in(found)
        if (path in found and not is_file) or not place.parent.is_dir():
            return None
        content = b"a person's " + random.randbytes(random.choice((8, 1500)))
        self._disk.note(Edited(self._disk.now_ns(), path))
        with self._disk.recording(False):
            if path[-1] in FOLDERS and not is_file:
                place.mkdir()
                content = os.stat(place).st_ino
            elif kind == "remove" and is_file:
                place.unlink()
                content = None
            elif kind == "save":
                self._disk.note(Edited(self._disk.now_ns(), f"{path}~"))
                (self._top / f"{path}~").write_bytes(content)
                self._disk.look()
                (self._top / f"{path}~").rename(place)
            else:
                place.write_bytes(content)
        self._disk.look()
        return Edit(path, content, not is_file or kind in ("save", "remove"))
