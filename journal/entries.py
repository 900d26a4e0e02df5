"""What a path holds, and a change to it."""

from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Count, Digest, Document
from journal.ops import Op

Mode = Annotated[int, Meta(ge=0, le=0o7777)]
# Text, since such numbers are too large for canonical JSON.
Nanoseconds = Annotated[str, Meta(pattern=r"\A-?[0-9]{1,19}\Z")]
# `opaque` is what the broker could not look into: an unreadable file or folder, or another file system.
EntryType = Literal["file", "folder", "link", "fifo", "socket", "device", "opaque"]


class Entry(Document, frozen=True, gc=False):
    type: EntryType
    mode: Mode = 0
    size: Count = 0
    sha256: Digest | None = None
    target: str = ""


class Change(Document, frozen=True, gc=False):
    """`destination` held `before` and now holds `after`. A rename also empties `path`."""

    op: Op
    path: str
    before: Entry | None = None
    after: Entry | None = None
    to: str = ""
    # Of a renamed folder. Recovery tells by it whether the rename has happened.
    inode: str = ""
    # The modification time that the real tree gets, in nanoseconds. Left out, it is the record's time.
    mtime: Nanoseconds | None = None
    # Of a write that changed a file in place: the bytes that it wrote.
    patched: Count | None = None

    @property
    def destination(self) -> str:
        return self.to or self.path

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.to) if self.to else (self.path,)

    @property
    def displaced(self) -> Entry | None:
        """The file whose bytes must be stored first. What its owner can no longer read could not be stored later."""
        keeps_bytes = self.op == "touch" or (self.op == "chmod" and self.after and self.after.mode & 0o400)
        return self.before if self.before and self.before.sha256 and not keeps_bytes else None

    @property
    def written(self) -> int:
        """The bytes that count against a quota."""
        if self.after is None or self.op != "write":
            return 0
        return self.after.size if self.patched is None else self.patched


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "folder"


def op_between(before: Entry | None, after: Entry | None) -> Op:
    """The operation that turns `before` into `after` in place."""
    if after is None:
        return "remove"
    if after.type == "link":
        return "link"
    if before and before.mode != after.mode and (before.type, before.sha256) == (after.type, after.sha256):
        return "chmod"
    if after.type not in ("file", "folder"):
        return "special"
    return "write" if after.type == "file" else "mkdir"
