"""The stat cache: what the worker last reported for each path, and the times that vouch for it."""

import os
import time
from collections.abc import Callable
from operator import attrgetter

import msgspec
import zstandard

from journal.entries import Entry
from journal.paths import join

_VERSION = 1
# A second write within one tick of the file system's clock leaves the times as they were.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000

Stamp = tuple[int, int, int, int, int]


stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_ino", "st_ctime_ns", "st_mtime_ns", "st_size", "st_mode")


def is_racy(status: os.stat_result) -> bool:
    """Git's rule: times this fresh cannot vouch for what is read now."""
    tick = _TICK_NS if status.st_ctime_ns % 1_000_000 else _COARSE_TICK_NS
    return time.time_ns() - status.st_ctime_ns < tick


class Seen(msgspec.Struct, array_like=True, gc=False):
    """Anything but a folder that can be entered."""

    entry: Entry
    stamp: Stamp
    racy: bool = False
    # Of a git index: the digest of what it stages.
    staged: bytes | None = None


class Folder:
    __slots__ = ("children", "inode", "listed_ns", "mode", "name", "parent", "watch")

    def __init__(self, parent: "Folder | None", name: str, inode: int = 0, mode: int = 0) -> None:
        self.parent = parent
        self.name = name
        self.inode = inode
        self.mode = mode
        self.children: dict[str, Seen | Folder] = {}
        self.watch = -1
        # Its change time when `children` last held all its names, if that time could vouch for them.
        self.listed_ns = 0

    @property
    def path(self) -> str | None:
        """None once it has left the tree."""
        names, folder = [], self
        while folder.parent:
            if folder.parent.children.get(folder.name) is not folder:
                return None
            names.append(folder.name)
            folder = folder.parent
        return "/".join(reversed(names))

    def descend(self, path: str) -> "Folder | None":
        folder = self
        for name in path.split("/") if path else ():
            child = folder.children.get(name)
            if not isinstance(child, Folder):
                return None
            folder = child
        return folder


_Dump = tuple[int, list[tuple[str, int, int, dict[str, Seen]]]]


def dump(top: Folder) -> bytes:
    rows, pending = [], [("", top)]
    while pending:
        path, folder = pending.pop()
        children = folder.children.items()
        rows.append((path, folder.inode, folder.mode, {name: c for name, c in children if isinstance(c, Seen)}))
        pending += [(join(path, name), child) for name, child in children if isinstance(child, Folder)]
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(msgspec.msgpack.encode((_VERSION, rows)))


def load(data: bytes) -> Folder | None:
    try:
        version, rows = msgspec.msgpack.decode(zstandard.decompress(data), type=_Dump)
    except (zstandard.ZstdError, msgspec.DecodeError):
        return None
    folders: dict[str, Folder] = {}
    for path, inode, mode, children in rows if version == _VERSION else ():
        parent, _, name = path.rpartition("/")
        folder = folders[path] = Folder(folders[parent] if path else None, name, inode, mode)
        folder.children.update(children)
        if folder.parent:
            folder.parent.children[name] = folder
    return folders.get("")
