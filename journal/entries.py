"""What a path holds, and a change to it."""

from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Count, Digest, Document

Mode = Annotated[int, Meta(ge=0, le=0o7777)]
# `opaque` is what the broker could not look into: an unreadable file or folder, or another file system.
EntryType = Literal["file", "folder", "link", "fifo", "socket", "device", "opaque"]
RequestOp = Literal["write", "remove", "rename", "mkdir", "link", "chmod"]
Op = Literal[RequestOp, "special"]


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

    @property
    def destination(self) -> str:
        return self.to or self.path

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.to) if self.to else (self.path,)

    @property
    def written(self) -> int:
        """The bytes that count against a quota."""
        return self.after.size if self.after and self.op == "write" else 0


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "folder"


def op_between(before: Entry | None, after: Entry | None) -> Op:
    """The operation that turns `before` into `after` in place."""
    if after is None:
        return "remove"
    if after.type == "link":
        return "link"
    if after.type not in ("file", "folder"):
        return "special"
    if before and before.mode != after.mode and (before.type, before.sha256) == (after.type, after.sha256):
        return "chmod"
    return "write" if after.type == "file" else "mkdir"
