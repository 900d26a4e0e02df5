"""What is known of each file while the actions go by. It is a tree, so a folder's rename is one step."""

from dataclasses import dataclass
from typing import NamedTuple


class Version(NamedTuple):
    """Numbers are places in the list of actions."""

    sha256: str
    written: int
    # What put it at this path: the write itself, or a rename.
    placed: int
    replaced: int | None = None


@dataclass(slots=True)
class Draft:
    """A new file that only its maker has touched. If the maker renames it, all that was done to it goes along."""

    agent: str
    path: str
    # The action that gave it this path.
    placed: int


@dataclass(slots=True)
class File:
    current: Version | None = None
    draft: Draft | None = None
    # The last change, and the last by somebody else than its agent.
    changed: int | None = None
    changed_before: int | None = None
    # Few files have these, so they are made when needed.
    earlier: dict[str, Version] | None = None
    unexplained_reads: list[int] | None = None
    children: "dict[str, File] | None" = None

    def at(self, path: str) -> "File":
        file = self
        for name in path.split("/"):
            children = file.children = file.children or {}
            file = children.get(name) or children.setdefault(name, File())
        return file

    def version(self, sha256: str | None) -> Version | None:
        """The latest with this digest."""
        if self.current and self.current.sha256 == sha256:
            return self.current
        return self.earlier.get(sha256 or "") if self.earlier else None

    def hold(self, version: Version | None, action: int) -> None:
        if self.current:
            self.earlier = self.earlier or {}
            self.earlier[self.current.sha256] = self.current._replace(replaced=action)
        self.current = version
