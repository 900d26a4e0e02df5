"""Who wrote each line of a file."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from broker.protocol.review import Scope, Step
from journal.entries import Entry
from observer.client.blocking import Client
from observer.review import lines, queries
from observer.review.contents import Contents


class Blamed(NamedTuple):
    text: bytes
    # None for a line that no record explains: it is older than the stored versions, or was written between intervals.
    step: Step | None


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
    current, places, open_lines = text, list(range(len(text))), len(text)

    def go_back_to(entry: Entry | None, author: Step | None) -> bool:
        """The lines that this version lacks are the author's. False if its bytes cannot be had."""
        nonlocal data, current, places, open_lines
        older: bytes | None = b""
        if entry and entry.sha256:
            # A log's earlier version is its beginning.
            older = data[: entry.size]
            if sha256(older).hexdigest() != entry.sha256:
                older = contents.read([(path, entry)]).get(entry.sha256)
        if older is None or older == data:
            return older is not None
        earlier, mapped, at = lines.lines_of(older), [], 0
        for edit in lines.edits(earlier, current):
            mapped += [*places[at : edit.new_start], *[-1] * (edit.end - edit.start)]
            for place in places[edit.new_start : edit.new_end]:
                if place >= 0:
                    blamed[place], open_lines = author, open_lines - 1
            at = edit.new_end
        data, current, places = older, earlier, mapped + places[at:]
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
