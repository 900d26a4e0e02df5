"""One inode of the view, and the two ways in which a request for it can fail."""

import os
import stat

from broker.view.drafts import Draft
from journal.records import Peer


def fault(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Later(Exception):
    """The request has changed nothing, and is to be tried again."""


class Node:
    __slots__ = (
        *("id", "inode", "kind", "mode", "size", "atime", "mtime", "ctime", "names", "lookups", "target"),
        *("children", "order", "is_loaded", "is_pinned", "known_path", "known", "former", "former_sha256"),
        *("is_refused", "sha256", "read_sha256", "handles", "writers", "appenders", "lost_path", "backing", "draft"),
        *("writer", "written_at", "stale_pages", "bypasses_cache"),
    )

    def __init__(self, number: int, inode: int, kind: int, mode: int, now: int) -> None:
        self.id, self.inode, self.kind, self.mode = number, inode, kind, mode
        self.size = 0
        self.atime = self.mtime = self.ctime = now
        self.names: list[tuple[Node, str]] = []
        self.lookups = 0
        self.target = ""
        # A folder's. A pinned one is, or leads to, a mount point.
        self.children: dict[str, Node] = {} if kind == stat.S_IFDIR else _NO_CHILDREN
        self.order: list[tuple[int, str]] | None = None
        self.is_loaded = self.is_pinned = False
        self.known_path: tuple[int, str] | None = None
        # By name, the version that the run last read there, or wrote over the one that it had read.
        self.known: dict[str, str] = {} if kind == stat.S_IFDIR else _NOTHING_KNOWN
        # The name that a file had until somebody else replaced or removed it.
        self.former: tuple[tuple[Node, str], ...] = ()
        self.former_sha256: str | None = None
        # Its first write was denied, so its writers can do nothing more.
        self.is_refused = False
        # A file's last version, which a new file lacks, and the last one that the run was recorded as reading.
        self.sha256: str | None = None
        self.read_sha256: str | None = None
        self.handles = self.writers = self.appenders = 0
        # Where it was, if somebody else took it away while it was being written.
        self.lost_path = ""
        # Its bytes are the draft's, else the real file's.
        self.backing = -1
        self.draft: Draft | None = None
        # Set while the draft holds bytes that no version does.
        self.writer: Peer | None = None
        self.written_at = 0.0
        self.stale_pages = self.bypasses_cache = False

    @property
    def is_folder(self) -> bool:
        return self.kind == stat.S_IFDIR

    def drop_bytes(self) -> None:
        if self.backing >= 0:
            os.close(self.backing)
        if self.draft:
            self.draft.close()
        self.backing, self.draft = -1, None


_NO_CHILDREN: dict[str, Node] = {}
_NOTHING_KNOWN: dict[str, str] = {}
