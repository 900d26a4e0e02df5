"""The tools. They remember which version of each file the agent knows, and the broker holds each change to that."""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO

from msgspec.structs import replace

from broker.protocol.history import Past, check_visible
from broker.protocol.operations import ABSENT, Operation, Remove, Rename, Write
from broker.protocol.requests import MAX_OPERATIONS
from journal.errors import Denied, Refused, WrongCall
from journal.paths import ancestors, below, join, split
from observer.mcp import schemas
from observer.mcp.editing import MAX_CONTENT_BYTES, check_size, edited
from observer.mcp.folder import Missing
from observer.mcp.intervals import Interval
from observer.mcp.paging import MAX_READ_BYTES, page_of
from observer.mcp.schemas import Changed, Page
from observer.mcp.versions import Versions

_READ_AGAIN = "It has changed since you last read it: read it again, and redo your change on what it holds now"


class Tools:
    """One call at a time."""

    def __init__(self, interval: Interval) -> None:
        self._interval = interval
        self.folder = interval.folder
        # The digest of what the agent last read or wrote there, or ABSENT.
        self._known: dict[str, str] = {}
        self._versions = Versions()

    def read(self, asked: schemas.Read) -> Page:
        path = self.folder.locate(asked.path)
        if (link := self.folder.locate(asked.path, follow=False)) != path:
            self._known.pop(link, None)
        try:
            with self.folder.open(path, MAX_READ_BYTES, listing=True) as file:
                page, is_listing = page_of(path, file, asked), isinstance(file, BytesIO)
                if not is_listing and page.size <= MAX_CONTENT_BYTES and not self._versions.get(page.sha256 or ""):
                    file.seek(0)
                    self._versions.hold(file.read(MAX_CONTENT_BYTES))
        except Missing:
            self._known[path] = ABSENT
            raise
        known = self._known.pop(path, page.sha256)
        if is_listing:
            return replace(page, sha256=None, notice="This is a folder: each line is a name in it")
        assert page.sha256
        self._known[path] = page.sha256
        if known not in (page.sha256, ABSENT) and (page.offset or page.next_offset):
            return replace(page, notice="The file has changed since you last read it: other pages are out of date")
        if page.encoding == "lossy-utf-8":
            return replace(page, notice="Bytes that are not UTF-8 show as U+FFFD: `edit` keeps them, `write` would not")
        return page

    def write(self, asked: schemas.Write) -> Changed:
        if asked.path.endswith("/"):
            raise WrongCall("the path names a folder: write a file in it, which also makes the folder")
        path = self.folder.locate(asked.path)
        try:
            is_text = asked.encoding == "utf-8"
            content = (
                asked.content.encode() if is_text else base64.b64decode("".join(asked.content.split()), validate=True)
            )
        except ValueError as error:
            raise WrongCall(f"`content` is not {asked.encoding}: {error}") from None
        check_size(path, len(content))
        mode = int(asked.mode, 8) if asked.mode else None
        return self._write(Write(path, mode, self._known.get(path), may_race=True), content)

    def edit(self, asked: schemas.Edit) -> Changed:
        """It applies to the version that the agent knows, so the broker judges the write that was really meant."""
        path, old, new = self.folder.locate(asked.path), asked.old.encode(), asked.new.encode()
        if not self.folder.is_visible(path):
            # Nothing is read there, so `new` is all that is known of the content.
            self._submit(path, [Write(path, expect=ABSENT)], [new])
            raise AssertionError("the broker denies a path that is hidden or outside")
        try:
            with self.folder.open(path, MAX_CONTENT_BYTES) as file:
                data: bytes | None = file.read(MAX_CONTENT_BYTES + 1)
        except Missing:
            if self._known.get(path, ABSENT) == ABSENT:
                raise
            data = None
        present = ABSENT if data is None else hashlib.sha256(data).hexdigest()
        known = self._known.get(path, present)
        stale = Refused(f"'{path}' was not edited. {_READ_AGAIN}")
        if (base := data if known == present else self._versions.get(known)) is None:
            raise stale
        try:
            check_size(path, len(base))
            content, count = edited(path, base, old, new, replace_all=asked.replace_all)
        except Refused as error:
            raise (error if known == present else stale) from None
        return replace(self._write(Write(path, expect=known), content), replacements=count)

    def move(self, asked: schemas.Move) -> Changed:
        path = self.folder.locate(asked.path, follow=False)
        to = self.folder.locate(asked.to + split(path)[1] if asked.to.endswith("/") else asked.to, follow=False)
        known = self._known.get(to) if asked.replace and to != path else None
        rename = Rename(path, to, asked.replace, known, may_race=True)
        changed = self._submit(to, [rename], guarded=[to] if known else [])
        # What was out of date stays so under its new name.
        carried = {join(to, inner): digest for inner, digest in self._known_in(path).items()}
        self._emptied(path)
        self._filled(to, carried)
        return changed

    def remove(self, asked: schemas.Remove) -> Changed:
        path = self.folder.locate(asked.path, follow=False)
        known = self._known.get(path)
        if known == ABSENT and not self.folder.holds(path):
            raise Missing(f"'{path}' does not exist")
        guards = self._guards_in(path) if asked.recursive and not known else []
        changed = self._submit(path, [*guards, Remove(path, asked.recursive, known, may_race=True)], guarded=[path])
        self._emptied(path)
        return changed

    def history(self, asked: schemas.History) -> Past:
        path = self.folder.locate(asked.path, follow=False)
        check_visible(path, self.folder.hidden)
        return self._interval.history(path, asked.before, asked.limit)

    def _write(self, operation: Write, content: bytes) -> Changed:
        changed = self._submit(operation.path, [operation], [content])
        assert changed.sha256
        self._versions.hold(content)
        self._filled(operation.path, {operation.path: changed.sha256})
        return changed

    def _submit(
        self, path: str, operations: Sequence[Operation], contents: Sequence[bytes] = (), guarded: Sequence[str] = ()
    ) -> Changed:
        """The change is also stale if one of the `guarded` paths has come or gone."""
        try:
            result = self._interval.submit(operations, contents)
        except Denied as denial:
            has_come_or_gone = denial.reason in ("exists", "missing", "is-a-folder") and any(
                (self._known[each] == ABSENT) == self.folder.holds(each) for each in guarded if each in self._known
            )
            if denial.reason == "expectation" or has_come_or_gone:
                raise Denied(denial.reason, f"{denial}. {_READ_AGAIN}", denial.record) from None
            raise
        notice = "Somebody changed it in the same instant. Their version was displaced and stored: tell the user"
        sha256 = next(iter(result.sha256), None)
        return Changed(path, result.interval, result.record, sha256, notice=notice if result.conflicts else None)

    def _known_in(self, folder: str) -> dict[str, str]:
        """The files at and below it, by their paths from there."""
        files = ((below(folder, path), digest) for path, digest in self._known.items() if digest != ABSENT)
        return {inner: digest for inner, digest in files if inner is not None}

    def _guards_in(self, folder: str) -> list[Remove]:
        """A removal for each known file, so that the folder does not take a newer version along."""
        known = self._known_in(folder)
        guards = [Remove(join(folder, inner), expect=digest, may_race=True) for inner, digest in known.items()]
        guards = [guard for guard in guards if self.folder.holds(guard.path)]
        if len(guards) >= MAX_OPERATIONS:
            guards.sort(key=self._would_pass)
        return guards[: MAX_OPERATIONS - 1]

    def _would_pass(self, guard: Remove) -> bool:
        with suppress(Refused), self.folder.open(guard.path, MAX_READ_BYTES) as file:
            return page_of(guard.path, file, schemas.Read(guard.path)).sha256 == guard.expect
        return False

    def _emptied(self, path: str) -> None:
        self._known |= {join(path, inner): ABSENT for inner in self._known_in(path)}

    def _filled(self, path: str, digests: dict[str, str]) -> None:
        if path not in digests:
            # A folder may have come, with files that the agent has never read.
            self._known = {each: digest for each, digest in self._known.items() if below(path, each) is None}
        for folder in ancestors(path):
            self._known.pop(folder, None)
        self._known |= digests
