"""Following paths through renames, in a tree of which only the changed part is known."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from journal.paths import join, split

T = TypeVar("T")


@dataclass(slots=True)
class Place(Generic[T]):
    # The path that this had at the start. None if nothing from then can be here or below.
    origin: str | None
    # None until a record shows it.
    held: T | None = None
    children: "dict[str, Place[T]]" = field(default_factory=dict)

    def at(self, path: str) -> "Place[T]":
        place = self
        for name in path.split("/") if path else ():
            if name not in place.children:
                place.children[name] = Place(None if place.origin is None else join(place.origin, name))
            place = place.children[name]
        return place

    def put(self, path: str, place: "Place[T]") -> "Place[T]":
        """Returns what was there."""
        folder, name = split(path)
        displaced = self.at(path)
        self.at(folder).children[name] = place
        return displaced

    def move(self, path: str, to: str) -> "Place[T]":
        """Returns what was at `to`."""
        return self.put(to, self.put(path, Place(None)))

    def walk(self, path: str) -> "Iterator[tuple[str, Place[T]]]":
        """This place, which lies at `path`, and all that is known below it."""
        pending = [(path, self)]
        while pending:
            path, place = pending.pop()
            yield path, place
            pending += [(join(path, name), child) for name, child in place.children.items()]
