"""What the records since the last snapshot did to the tree, in the terms that recovery needs. It does no I/O."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from journal import clock
from journal.entries import Change, is_folder
from journal.paths import below
from journal.records import Gap, Record, Request

T = TypeVar("T")


class Move(NamedTuple):
    """A folder's rename. It carries bytes that are not stored, so nothing but another rename can redo it."""

    source: str
    target: str
    inode: int | None

    def carry(self, path: str) -> str:
        return path if below(self.source, path) is None else self.target + path[len(self.source) :]

    def reverse(self) -> "Move":
        return Move(self.target, self.source, self.inode)


class Trail:
    def __init__(self, records: Sequence[Record]) -> None:
        self.changes: list[Change] = []
        self.moves: list[Move] = []
        # By the path where it ends up: each file's modification time, and whether a touch gave it.
        self.times: dict[str, tuple[int, bool]] = {}
        # Moves whose folder a person took away afterwards, perhaps back to where it came from.
        self.overruled: set[int] = set()
        # The numbers of the moves that one request made.
        self._together: list[range] = []
        self._made_at: dict[str, str] = {}
        self._arrivals: dict[str, list[int]] = {}
        for record in records:
            if isinstance(record.event, Request):
                first = len(self.moves)
                for change in record.changes:
                    self._follow(change, record.time)
                self._together += [range(first, len(self.moves))] * (len(self.moves) - first)
            elif isinstance(record.event, Gap) and record.event.reason not in ("crash", "conflict"):
                for path in (*record.event.paths, *(change.path for change in record.changes)):
                    self.times.pop(path, None)
                for change in record.changes:
                    if not is_folder(change.after):
                        self.overruled.update(self._arrivals.pop(change.path, ()))

    def _follow(self, change: Change, time: str) -> None:
        self.changes.append(change)
        if change.op == "rename" and is_folder(change.after):
            # A folder that the same commit made had no inode yet, so the record may give its predecessor's.
            is_known = change.inode and self._made_at.get(change.path) != time
            move = Move(change.path, change.to, int(change.inode) if is_known else None)
            self._arrivals.setdefault(change.path, []).append(len(self.moves))
            self.moves.append(move)
            self.times, self._made_at = _carried(self.times, move), _carried(self._made_at, move)
            self._arrivals = _carried(self._arrivals, move)
        elif change.op == "rename":
            self.times.pop(change.to, None)
            if change.path in self.times:
                self.times[change.to] = self.times.pop(change.path)
        elif change.op in ("write", "touch"):
            self.times[change.path] = int(change.mtime or clock.nanoseconds(time)), change.op == "touch"
        elif change.op == "mkdir":
            self._made_at[change.path] = time
        elif change.op != "chmod":
            for by_path in (self.times, self._made_at, self._arrivals):
                by_path.pop(change.path, None)

    def places(self, chosen: Callable[[Change], bool] = bool) -> set[str]:
        """The paths of the `chosen` changes, under every name that a rename before or after may leave them with."""
        places: set[str] = set()
        for changes, forward in ((self.changes, True), (self.changes[::-1], False)):
            named: set[str] = set()
            for change in changes:
                if change.op == "rename":
                    move = Move(change.path, change.to, None) if forward else Move(change.to, change.path, None)
                    named |= set(map(move.carry, named if is_folder(change.after) else named & {move.source}))
                named.update(change.paths if chosen(change) else ())
            places |= named
        return places

    @cached_property
    def patched(self) -> set[str]:
        """Where a file was changed in place. Its bytes and its times reach the disk apart."""
        return self.places(lambda change: change.patched is not None)

    def sources_from(self, number: int) -> set[str]:
        """Where the folders lie, just before this move, that it and the rest of its request's moves take."""
        sources: set[str] = set()
        for move in reversed(self.moves[number : self._together[number].stop]):
            sources = {move.source, *map(move.reverse().carry, sources)}
        return sources

    def landed(self, inode_at: Callable[[str], int | None]) -> int:
        """How many of the moves the disk has. They reach it in order, so it is where most folders are in place."""

        def in_place(moves: Iterable[Move]) -> list[set[int]]:
            followed: set[tuple[int, str]] = set()
            found: list[set[int]] = [set()]
            for move in moves:
                followed = {(inode, move.carry(path)) for inode, path in followed}
                followed |= {(move.inode, move.target)} if move.inode else set()
                found.append({inode for inode, path in followed if inode_at(path) == inode})
            return found

        moved, waiting = in_place(self.moves), in_place(move.reverse() for move in reversed(self.moves))[::-1]
        return max(range(len(moved)), key=lambda count: (len(moved[count] | waiting[count]), count))


def _carried(by_path: dict[str, T], move: Move) -> dict[str, T]:
    return {move.carry(path): value for path, value in by_path.items()}
