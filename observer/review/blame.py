"""Who wrote each line of a file."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from broker.protocol.review import Scope, Step
from journal.entries import Entry
from observer.client.blocking import Client
from observer.review import lines, queries
from observer.review.contents import Contents

_STRIDE_BYTES = 16 << 10


class Blamed(NamedTuple):
    text: bytes
    # None for a line that no record explains: it is older than the stored versions, or was written between intervals.
    step: Step | None


class _Beginnings:
    """The digests of a text's first bytes, each without hashing it from its start. A log's versions are those."""

    def __init__(self, data: bytes) -> None:
        self.data, self._states = data, [sha256()]

    def digest(self, size: int) -> str:
        data, whole = self.data, min(size, len(self.data)) // _STRIDE_BYTES
        for number in range(len(self._states) - 1, whole):
            self._states.append(state := self._states[-1].copy())
            state.update(data[number * _STRIDE_BYTES : (number + 1) * _STRIDE_BYTES])
        state = self._states[whole].copy()
        state.update(data[whole * _STRIDE_BYTES : size])
        return state.hexdigest()


def _history(client: Client, workspace: str, path: str) -> Iterator[Step]:
    """Newest first, following renames. A draft that replaced the file counts as a version of it."""
    found = queries.versions(client, workspace, path)
    while step := next(found, None):
        if step.source and not step.before:
            found = queries.versions(client, workspace, step.source, step.record + 1)
            # Within that record, only what came before the rename counts.
            next((each for each in found if each.target == step.path), None)
            continue
        yield step
        if not step.before:
            return


def blame(client: Client, workspace: str, path: str, data: bytes) -> list[Blamed]:
    """`data` is what the file holds now."""
    contents, text = Contents(client, Scope(workspace, "")), lines.lines_of(data)
    blamed: list[Step | None] = [None] * len(text)
    # For each line of the version at hand, which of today's it is, or -1.
    current, places, open_lines = list(text), list(range(len(text))), len(text)
    # That version is the first `size` bytes of `known`.
    known, size = _Beginnings(data), len(data)

    def credit(gone: list[int], author: Step | None) -> None:
        nonlocal open_lines
        for place in gone:
            if place >= 0:
                blamed[place], open_lines = author, open_lines - 1

    def go_back_to(entry: Entry | None, author: Step | None) -> bool:
        """The lines that this version lacks are the author's. False if its bytes cannot be had."""
        nonlocal known, size, current, places
        older: bytes | None = b""
        if entry and entry.sha256:
            if entry.size > size or known.digest(entry.size) != entry.sha256:
                older = contents.read([(path, entry)]).get(entry.sha256)
            elif entry.size == size or known.data.endswith(b"\n", 0, entry.size):
                while size > entry.size:
                    size -= len(current.pop())
                    credit([places.pop()], author)
                return True
            else:
                older = known.data[: entry.size]
        if older is None:
            return False
        earlier, mapped, at = lines.lines_of(older), [], 0
        for edit in lines.edits(earlier, current):
            mapped += [*places[at : edit.new_start], *[-1] * (edit.end - edit.start)]
            credit(places[edit.new_start : edit.new_end], author)
            at = edit.new_end
        known = known if known.data.startswith(older) else _Beginnings(older)
        size, current, places = len(older), earlier, mapped + places[at:]
        return True

    unseen: Step | None = None
    for step in _history(client, workspace, path):
        if not open_lines:
            break
        # An outside version is known by its digest only, so what differs from the next known one is its author's.
        if not go_back_to(step.after, unseen):
            unseen = unseen or (None if step.interval else step)
        elif go_back_to(step.before, step):
            unseen = None
        elif step.interval:
            break
        else:
            unseen = step
    return [Blamed(*pair) for pair in zip(text, blamed, strict=True)]
