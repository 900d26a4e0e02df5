"""An interval's changes as a list, and the diff of any one of them."""

import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import groupby, islice

import msgspec
from msgspec import Struct

from broker.protocol.review import Scope, Selection
from journal.entries import Entry
from journal.errors import Refused
from journal.paths import ancestors, join
from observer.cli.diffing import compare
from observer.cli.screen import inert_bytes
from observer.client.blocking import Client
from observer.dashboard.activity import milliseconds, place_of
from observer.review.contents import Contents
from observer.review.differences import Difference, with_bytes
from observer.review.folding import folds
from observer.review.patch import patch_lines

MAX_FILE_BYTES = 8 << 20
MAX_LINES, MAX_LINE_BYTES = 5000, 2000
_HUNK = re.compile(rb"@@ -(\d+),\d+ \+(\d+)")


class Change(Struct, frozen=True, omit_defaults=True):
    path: str
    status: str
    # Names its diff. Empty where no bytes differ.
    key: str = ""
    old_path: str = ""
    size: int | None = None
    note: str = ""
    # The label of the group that it is folded into.
    fold: str = ""
    # Of a step.
    record: int | None = None
    at: int | None = None
    program: str = ""


class Diff(Struct, frozen=True):
    """Each line is its kind, its numbers before and after or 0, and its text."""

    lines: list[tuple[str, int, int, str]] = []
    counts: tuple[int, int] | None = None
    note: str = ""


class Changes:
    def __init__(self) -> None:
        self.listed: list[Change] = []
        self._by_key: dict[str, tuple[Scope, Difference]] = {}

    def add(self, scope: Scope, place: str, difference: Difference, fold: str) -> None:
        key, step, entry = "", difference.step, difference.after or difference.before
        if difference.has_bytes and not difference.keeps_bytes:
            # Not its position, which shifts while the interval is open.
            identity = scope.workspace, difference.path, difference.before, difference.after
            key = blake2b(msgspec.msgpack.encode(identity), digest_size=16).hexdigest()
            self._by_key[key] = scope, difference
        change = Change(
            join(place, difference.path),
            difference.status,
            key,
            old_path=join(place, difference.old_path) if difference.status == "renamed" else "",
            size=entry.size if entry and entry.sha256 else None,
            note=", ".join(_notes(difference, entry)),
            fold=fold,
            record=step.record if step else None,
            at=milliseconds(step.time) if step else None,
            program=f"{step.peer.executable or 'a process'} (pid {step.peer.pid})" if step and step.peer else "",
        )
        self.listed.append(change)

    def diff(self, client: Client, key: str) -> Diff:
        if key not in self._by_key:
            raise Refused("the interval has moved on from this change")
        return next(self.diffs(client, [key]))[1]

    def diffs(self, client: Client, keys: Sequence[str]) -> Iterator[tuple[str, Diff]]:
        """Contents are fetched in batches, and only as far as this is read."""
        for (scope, fits), group in groupby(keys, lambda key: (self._by_key[key][0], _fits(self._by_key[key][1]))):
            alike = list(group)
            if fits:
                filled = with_bytes([self._by_key[key][1] for key in alike], Contents(client, scope))
                yield from zip(alike, map(_diff, filled), strict=True)
            else:
                note = f"Larger than {MAX_FILE_BYTES >> 20} MiB: see `observer diff`."
                yield from ((key, Diff(note=note)) for key in alike)


def _fits(difference: Difference) -> bool:
    return all(entry.size <= MAX_FILE_BYTES for entry in (difference.before, difference.after) if entry)


def _notes(difference: Difference, entry: Entry | None) -> Iterator[str]:
    before, after = difference.before, difference.after
    if entry and entry.type != "file":
        yield entry.type
    if before and after and before.mode != after.mode:
        yield f"mode {before.mode:o} to {after.mode:o}"
    elif after and not before and after.type == "file" and after.mode & 0o111:
        yield "executable"
    if difference.is_mixed:
        yield "includes somebody else's change in between"


def _numbered(difference: Difference) -> Iterator[tuple[str, int, int, str]]:
    old = new = 0
    for kind, data in patch_lines(difference, readable=True):
        if hunk := kind == "hunk" and _HUNK.match(data):
            old, new = int(hunk[1]), int(hunk[2])
        if hunk or data.startswith(b"\\"):
            yield "hunk", 0, 0, inert_bytes(data)
        elif kind != "header":
            line, in_old, in_new = data[1:-1], kind != "added", kind != "removed"
            cut = f" [… {len(line) - MAX_LINE_BYTES:,} more bytes]" if len(line) > MAX_LINE_BYTES else ""
            yield kind, old * in_old, new * in_new, inert_bytes(line[:MAX_LINE_BYTES]).expandtabs(4) + cut
            old, new = old + in_old, new + in_new


def _diff(difference: Difference) -> Diff:
    if not difference.is_known:
        return Diff(note=f"No diff: {difference.why_unknown}.")
    if difference.is_binary:
        return Diff(note=f"Binary: {len(difference.old or b''):,} to {len(difference.new or b''):,} bytes.")
    lines = list(islice(_numbered(difference), MAX_LINES + 1))
    cut = f"Cut after {MAX_LINES:,} lines: see `observer diff`." if len(lines) > MAX_LINES else ""
    return Diff(lines[:MAX_LINES], difference.counts, cut if lines else "An empty file.")


def changes_of(workspace: str, client: Client, interval: str, *, steps: bool) -> Changes:
    changes = Changes()
    for scope, found, _ in compare(client, Selection(workspace, interval), steps=steps, unfolded=True):
        place, paths = place_of(scope.workspace, workspace), {p for each in found for p in (each.old_path, each.path)}
        folded = folds(client, scope, paths)
        # In the net change, a folder that came or went with its files goes without saying.
        implied = set() if steps else {folder for path in paths for folder in ancestors(path)}
        for each in found:
            if each.path in implied and not each.has_bytes and each.status != "changed":
                continue
            fold = ""
            if each.path in folded and each.old_path in folded:
                top, why = folded[each.path]
                fold = f"{join(place, top) + '/' if top else 'loose files'} ({why})"
            changes.add(scope, place, each, fold)
    return changes
