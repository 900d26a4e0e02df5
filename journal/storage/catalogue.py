"""The log's leaves, as the catalogue of all intervals."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import msgpack

from journal.log.heads import (
    Handover,
    Leaf,
)
from journal.storage.frames import START, FrameReader, Kind
from journal.storage.index import Index

# Keys of the index. All lead to the position of a leaf's frame.
_BY_NUMBER, _BY_CHAIN, _BY_WORKSPACE, _UNSEALED, _HANDOVERS = b"n", b"j", b"w", b"o", b"h"
_BY_PARENT = b"p"
_BY_INTERVAL = {"commitment": b"c", "seal": b"s"}


class Place(NamedTuple):
    """A folder, and in a broker that serves several users the uid whose own history of it is meant."""

    path: str
    owner: int | None = None

    @property
    def digest(self) -> bytes:
        return sha256((self.path if self.owner is None else f"{self.owner}:{self.path}").encode()).digest()[:16]


class Logged(msgspec.Struct):
    """A leaf, and what only the broker needs to know of it."""

    leaf: Leaf
    number: int
    # The workspace that was opened, and the one whose chain holds the interval: itself or an enclosing one.
    workspace: str
    chain: str
    # The complete subtrees that end with this leaf, by level.
    subtrees: list[bytes]
    owner: int | None = None
    handover: Handover | None = None
    # Of a delegate: its parent's interval on the same workspace.
    parent: str | None = None

    @property
    def place(self) -> Place:
        return Place(self.chain, self.owner)


class Catalogue:
    """Questions about intervals take a `turn`. The log's own calls come with its lock held."""

    def __init__(self, turn: Callable[[], AbstractContextManager[object]]) -> None:
        self._turn = turn

    def begin(self, frames: FrameReader, index: Index) -> int:
        """Take in the leaves that the index lacks. Returns where the committed ones end."""
        self._frames, self._index, self.size = frames, index, 0
        start = next(index.values(_BY_NUMBER), START)
        if frames.committed_end(start) == start:
            index.drop(b"")
            start = START
        end = frames.committed_end(start)
        for position, kind, payload in frames.between(start, end):
            if kind == Kind.LEAF:
                self.add(msgpack.decode(payload, type=Logged), position)
        return end

    def add(self, logged: Logged, position: int) -> None:
        index, number, interval = self._index, logged.number.to_bytes(8), logged.leaf.interval.encode()
        index.put(_BY_NUMBER + number, position)
        self.size = logged.number + 1
        if logged.handover:
            index.put(_HANDOVERS + number, position)
            return
        index.put(_BY_INTERVAL[logged.leaf.type] + interval, position)
        index.put(_BY_CHAIN + logged.place.digest, position)
        if logged.leaf.type == "seal":
            index.drop(_UNSEALED + interval)
        else:
            index.put(_UNSEALED + interval, position)
            if logged.parent:
                index.put(_BY_PARENT + logged.parent.encode() + number, position)
            for path in {logged.workspace, logged.chain}:
                index.put(_BY_WORKSPACE + Place(path, logged.owner).digest + number, position)

    def _read(self, position: int) -> Logged:
        return msgpack.decode(self._frames.read(position), type=Logged)

    def leaf(self, number: int) -> Logged:
        position = self._index.get(_BY_NUMBER + number.to_bytes(8))
        assert position is not None
        return self._read(position)

    def handovers(self) -> tuple[Handover, ...]:
        """Oldest first."""
        return tuple(each.handover for each in map(self._read, self._index.values(_HANDOVERS)) if each.handover)[::-1]

    def _look_up(self, prefix: bytes, limit: int | None = None, keep: Callable[[Logged], bool] = bool) -> list[Logged]:
        with self._turn():
            return list(islice(filter(keep, map(self._read, self._index.values(prefix))), limit))

    def commitments(self, id_prefix: str, limit: int, visible: Callable[[Logged], bool] = bool) -> list[Logged]:
        return self._look_up(_BY_INTERVAL["commitment"] + id_prefix.encode(), limit, visible)

    def commitments_in(
        self, workspace: Place, limit: int | None, visible: Callable[[Logged], bool] = bool
    ) -> list[Logged]:
        """Newest first."""
        return self._look_up(_BY_WORKSPACE + workspace.digest, limit, visible)

    def commitments_before(
        self, workspace: Place, interval: str, limit: int | None, visible: Callable[[Logged], bool]
    ) -> list[Logged]:
        with self._turn():
            prefix, number = _BY_WORKSPACE + workspace.digest, self.number_of("commitment", interval) or 0
            positions = (
                self._index.between(prefix, prefix + (number - 1).to_bytes(8), descending=True) if number else ()
            )
            return list(islice(filter(visible, map(self._read, positions)), limit))

    def commitments_on(self, chain: Place, first: int, last: int | None, limit: int | None = None) -> list[Logged]:
        """Among the leaves with these numbers, oldest first."""
        with self._turn():
            prefix = _BY_WORKSPACE + chain.digest
            low, high = (prefix + number.to_bytes(8) for number in (first, self.size if last is None else last))
            found = map(self._read, self._index.between(low, high, descending=False))
            return list(islice((logged for logged in found if logged.place == chain), limit))

    def family_of(self, interval: str) -> list[str]:
        """It, and its delegates' intervals on the same workspace, each before its own delegates'."""
        family = [interval]
        for member in family:
            family += [logged.leaf.interval for logged in reversed(self._look_up(_BY_PARENT + member.encode()))]
        return family

    def leaves_of(self, chain: Place, first: int) -> list[Leaf]:
        """From leaf number `first` on."""
        opened = [each for each in self.commitments_in(chain, None) if each.place == chain and each.number >= first]
        sealed = [seal for each in opened for seal in self._look_up(_BY_INTERVAL["seal"] + each.leaf.interval.encode())]
        return [logged.leaf for logged in (*opened, *sealed)]

    def unsealed(self) -> list[Logged]:
        return self._look_up(_UNSEALED)

    def chains(self) -> list[Place]:
        return sorted((logged.place for logged in self._look_up(_BY_CHAIN)), key=lambda place: place.path)

    def last_of_chain(self, chain: Place) -> Logged | None:
        return next(iter(self._look_up(_BY_CHAIN + chain.digest)), None)

    def number_of(self, kind: str, interval: str) -> int | None:
        """Of an interval's commitment or seal."""
        return next((logged.number for logged in self._look_up(_BY_INTERVAL[kind] + interval.encode())), None)
