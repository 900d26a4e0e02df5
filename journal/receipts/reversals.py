"""Which receipt each change of an undo reverses."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from journal.canonical import digest, encode
from journal.entries import Change, is_folder
from journal.paths import ancestors
from journal.receipts.names import receipt_id, uuid_of
from journal.records import Record, Request

# The chain's records from a first to a last.
Past = Callable[[int, int], Iterable[Record]]


def hash_of(record: Record) -> str:
    return digest("record", encode(record))


def touched(changes: Iterable[Change]) -> Iterator[tuple[Change, str]]:
    """One for each receipt of an accepted request, in order. A receipt has one target, so a rename has two."""
    return ((change, path) for change in changes for path in change.paths)


def reversed_by(undo: Request, past: Past) -> dict[str, str]:
    """For each path, the first receipt that is taken back: the undo restores what that one replaced."""
    spans, paths = undo.reverses, {path for _, path in touched(undo.changes)}
    firsts, wanted = [first for first, _ in spans], paths.union(*map(ancestors, paths))
    changed: dict[str, tuple[int, int, str]] = {}
    carried: dict[str, tuple[int, int, str]] = {}
    for record in past(spans[0][0], spans[-1][1]):
        if record.seq > spans[bisect_right(firsts, record.seq) - 1][1] or not isinstance(record.event, Request):
            continue
        source = hash_of(record)
        for number, (change, path) in enumerate(touched(record.changes)):
            if path in wanted and change.op != "touch":
                changed.setdefault(path, (record.seq, number, source))
                if change.to and is_folder(change.after):
                    carried.setdefault(path, (record.seq, number, source))
    found = {}
    for path in paths:
        if candidates := [each for each in (changed.get(path), *map(carried.get, ancestors(path))) if each]:
            _, number, source = min(candidates)
            found[path] = receipt_id(uuid_of(source, number))
    return found
