"""What each tool takes and gives. Models read the docstrings and descriptions."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker.protocol.history import MAX_EVENTS
from journal.canonical import Count

MAX_PAGE_BYTES = 1 << 20
# Harnesses cut off a tool's result at about 25,000 tokens.
_USUAL_PAGE_BYTES = 32 << 10

Path = Annotated[str, Meta(min_length=1, description="Absolute, or from the top of the workspace.")]
Encoding = Literal["utf-8", "base64"]


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Read(Arguments, frozen=True):
    """Read one page of a file, or list a folder. If the result has `next_offset`, give that as `offset` to go on."""

    path: Path
    line: Annotated[int, Meta(ge=1, description="Start at this line. Give this or `offset`, not both.")] = 1
    offset: Annotated[int, Meta(ge=0, description="Start at this byte.")] = 0
    max_lines: Annotated[int, Meta(ge=1, le=MAX_PAGE_BYTES)] = 2000
    max_bytes: Annotated[int, Meta(ge=4, le=MAX_PAGE_BYTES)] = _USUAL_PAGE_BYTES
    encoding: Annotated[Encoding, Meta(description="base64 gives exact bytes. A binary file always comes so.")] = (
        "utf-8"
    )


class Write(Arguments, frozen=True):
    """Create a file and the folders above it, or replace all of it. It fails if the file has changed since you read
    it: then read it again. To change a part, use `edit`."""

    path: Path
    content: str
    encoding: Encoding = "utf-8"
    mode: Annotated[str, Meta(pattern="^(0?[0-7]{3})?$", description="Octal. Default: the present mode, or 644.")] = ""


class Edit(Arguments, frozen=True):
    """Replace text that stands exactly once in a file. All other bytes and the mode stay, and line feeds follow the
    file's own line ends. It fails if the file has changed since you read it: then read it again."""

    path: Path
    old: Annotated[str, Meta(min_length=1, description="The exact text, with enough around it to be unique.")]
    new: str
    replace_all: Annotated[bool, Meta(description="Replace every match, however many there are.")] = False


class Move(Arguments, frozen=True):
    """Give a file, link or folder a new path. `to` is that path, or with a final / the folder to move into."""

    path: Path
    to: Path
    replace: Annotated[bool, Meta(description="Replace a file at `to`, unless it changed since you read it.")] = False


class Remove(Arguments, frozen=True):
    """Remove a file, link or folder. It fails if a file has changed since you read it: then read it again."""

    path: Path
    recursive: Annotated[bool, Meta(description="Remove a folder with all in it.")] = False


class History(Arguments, frozen=True):
    """List who changed a path and when, newest first. The agent `outside` is a person or an unrecorded program."""

    path: Path
    limit: Annotated[int, Meta(ge=1, le=MAX_EVENTS)] = 20
    before: Annotated[Count | None, Meta(description="Only earlier records: the last result's `next_before`.")] = None


class Page(Struct, frozen=True, omit_defaults=True):
    """`size`, `lines` and `sha256` are of the whole file. `line` and `offset` say where the page begins."""

    path: str
    size: int
    lines: int
    line: int
    offset: int
    encoding: Literal["utf-8", "lossy-utf-8", "base64"]
    content: str
    sha256: str | None = None
    next_offset: int | None = None
    notice: str | None = None


class Changed(Struct, frozen=True, omit_defaults=True):
    """The change is durable and visible. `record` is its number in the journal."""

    path: str
    interval: str
    record: int
    sha256: str | None = None
    replacements: int | None = None
    notice: str | None = None
