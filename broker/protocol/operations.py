"""What a client can ask to have done. Paths are relative to the workspace, spelled as `journal.paths` does."""

from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Document
from journal.entries import Mode, Nanoseconds

ABSENT = "absent"
Expectation = Annotated[str, Meta(pattern=r"\A([0-9a-f]{64}|absent)\Z")]


class _Operation(Document, frozen=True, tag_field="op"):
    path: str

    @property
    def op(self) -> str:
        return self.__struct_config__.tag  # type: ignore[return-value]


class Write(_Operation, frozen=True, tag="write"):
    """Its content follows the request as a stream."""

    mode: Mode | None = None
    expect: Expectation | None = None
    mtime: Nanoseconds | None = None
    # `expect` is only what the client has read, so the authority's `races` and `derived` decide whether it binds.
    may_race: bool = False


class Remove(_Operation, frozen=True, tag="remove"):
    recursive: bool = False
    expect: Expectation | None = None
    may_race: bool = False


class Rename(_Operation, frozen=True, tag="rename"):
    to: str
    replace: bool = True
    # Of what is at `to`.
    expect: Expectation | None = None
    may_race: bool = False


class Mkdir(_Operation, frozen=True, tag="mkdir"):
    mode: Mode | None = None


class Link(_Operation, frozen=True, tag="link"):
    target: str


class Chmod(_Operation, frozen=True, tag="chmod"):
    mode: Mode


class Touch(_Operation, frozen=True, tag="touch"):
    mtime: Nanoseconds


class Special(_Operation, frozen=True, tag="special"):
    type: Literal["fifo", "socket"]
    mode: Mode


Operation = Write | Remove | Rename | Mkdir | Link | Chmod | Touch | Special


def paths_of(operation: Operation) -> tuple[str, ...]:
    return (operation.path, operation.to) if isinstance(operation, Rename) else (operation.path,)
