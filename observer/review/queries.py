"""What the broker can be asked about a workspace's past."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

from broker.protocol import review
from broker.protocol.review import Net, Placed, Scope, Selected, Selection, Step, UndoPlan
from journal.canonical import Document
from journal.entries import Entry
from observer.client.blocking import Client
from observer.client.calls import lines_of
from observer.client.core import Call

T = TypeVar("T")
R = TypeVar("R")

_FIRST_PAGE, _LARGEST_PAGE = 20, 5000


def gather(
    client: Client, request: Document, reply: type[R], item: type[T], contents: Sequence[bytes] = ()
) -> tuple[R, list[T]]:
    items: list[T] = []
    return client.perform(Call(request, reply, contents, sink=lines_of(item, items.append))), items


def net_changes(client: Client, selection: Selection) -> tuple[Selected, list[Net]]:
    return gather(client, review.AskChanges(selection), Selected, Net)


def steps(client: Client, selection: Selection) -> tuple[Selected, list[Step]]:
    return gather(client, review.AskChanges(selection, steps=True), Selected, Step)


def versions(client: Client, workspace: str, path: str, before: int | None = None) -> Iterator[Step]:
    """Newest first, and fetched only as far as they are read."""
    limit = _FIRST_PAGE
    while page := gather(client, review.AskVersions(workspace, path, before, limit), Scope, Step)[1]:
        yield from page
        before, limit = page[-1].record, min(4 * limit, _LARGEST_PAGE)


def tree(
    client: Client, scope: Scope, when: Literal["before", "after"] | int, paths: Sequence[str] | None = None
) -> tuple[Scope, str, dict[str, Entry]]:
    """With its root, and each folder before its contents."""
    request = review.AskTree(scope.workspace, scope.interval, when, None if paths is None else tuple(paths))
    scope, (top, *placed) = gather(client, request, Scope, Placed)
    return scope, top.entry.sha256 or "", {each.path: each.entry for each in placed}


def undo(client: Client, request: review.Undo, merged: Sequence[bytes] = ()) -> tuple[Selected, list[UndoPlan]]:
    return gather(client, request, Selected, UndoPlan, merged)


def batches(
    items: Sequence[T], most: int, size_of: Callable[[T], int] = lambda _: 0, most_bytes: int = 0
) -> Iterator[Sequence[T]]:
    start = total = 0
    for index, item in enumerate(items):
        total += size_of(item)
        if index > start and (index - start >= most or total > most_bytes):
            yield items[start:index]
            start, total = index, size_of(item)
    if items:
        yield items[start:]
