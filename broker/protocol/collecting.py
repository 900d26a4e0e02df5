"""The request that drops contents, and its reply."""

from typing import Annotated

from msgspec import Meta, Struct

from broker.protocol.names import Workspace
from journal.authority import Patterns
from journal.canonical import Count, Digest, Document, Time

MIN_TEXT_BYTES, MAX_TEXT_BYTES = 8, 4096


class Collect(Document, frozen=True, tag="gc"):
    """With paths, digests or a text it purges those, and else it collects by age and quota."""

    workspace: Workspace
    dry_run: bool = False
    # Without it, the configured retention holds.
    before: Time | None = None
    paths: Patterns = ()
    digests: Annotated[tuple[Digest, ...], Meta(max_length=1000)] = ()
    text_hex: Annotated[str, Meta(pattern=r"\A([0-9a-f]{2})*\Z", max_length=2 * MAX_TEXT_BYTES)] = ""

    @property
    def is_purge(self) -> bool:
        return bool(self.paths or self.digests or self.text_hex)


class Version(Struct, frozen=True):
    sha256: str
    path: str
    # Of the last record that names it.
    time: str
    stored_bytes: Count
    reason: str


class Collected(Struct, frozen=True):
    workspace: str
    dry_run: bool
    contents: int
    freed_bytes: int
    # The largest of them.
    largest: list[Version]
    # Paths that still hold a purged version.
    standing: list[str]
    # The size of the workspace's history, before and after.
    bytes_before: int
    bytes_after: int
    quota_bytes: int
    # Of the contents that stay.
    kept_bytes: int
