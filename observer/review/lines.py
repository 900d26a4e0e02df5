"""Which lines two versions share. Lines that stand once in both anchor the rest, which keeps large files quick."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

Lines = Sequence[bytes]

# Without anchors, comparing costs the product of the two lengths. Beyond this a region counts as replaced.
_MAX_PAIRS = 4_000_000
_MAX_DEPTH = 50
_SNIFFED_BYTES = 8000


class Edit(NamedTuple):
    """Lines `start` to `end` of the old version become lines `new_start` to `new_end` of the new one."""

    start: int
    end: int
    new_start: int
    new_end: int


def is_binary(data: bytes) -> bool:
    """As git judges it."""
    return b"\0" in data[:_SNIFFED_BYTES]


def lines_of(data: bytes) -> list[bytes]:
    """With their ends. Only a line feed ends a line."""
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def edits(old: Lines, new: Lines) -> list[Edit]:
    return list(_edits(old, new, Edit(0, len(old), 0, len(new)), 0))


def _edits(old: Lines, new: Lines, region: Edit, depth: int) -> Iterator[Edit]:
    start, end, new_start, new_end = region
    while start < end and new_start < new_end and old[start] == new[new_start]:
        start, new_start = start + 1, new_start + 1
    while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    ours, theirs = old[start:end], new[new_start:new_end]
    if ours and theirs and depth < _MAX_DEPTH and (anchors := _anchors(ours, theirs)):
        at, new_at = start, new_start
        for one, other in (*((start + i, new_start + j) for i, j in anchors), (end, new_end)):
            if (at, new_at) != (one, other):
                yield from _edits(old, new, Edit(at, one, new_at, other), depth + 1)
            at, new_at = one + 1, other + 1
    elif ours and theirs and len(ours) * len(theirs) <= _MAX_PAIRS:
        for tag, a, b, c, d in SequenceMatcher(None, ours, theirs).get_opcodes():
            if tag != "equal":
                yield Edit(start + a, start + b, new_start + c, new_start + d)
    elif ours or theirs:
        yield Edit(start, end, new_start, new_end)


def _anchors(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """The longest run of lines that stand once in each, in the same order."""
    counts, new_counts = Counter(old), Counter(new)
    places = {line: index for index, line in enumerate(new) if new_counts[line] == counts[line] == 1}
    pairs = [(index, places[line]) for index, line in enumerate(old) if line in places]
    ends: list[int] = []
    last_of_run: list[int] = []
    previous = []
    for number, (_, place) in enumerate(pairs):
        length = bisect_left(ends, place)
        previous.append(last_of_run[length - 1] if length else -1)
        ends[length : length + 1], last_of_run[length : length + 1] = [place], [number]
    run, number = [], last_of_run[-1] if pairs else -1
    while number >= 0:
        run.append(pairs[number])
        number = previous[number]
    return run[::-1]


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Both sides' changes to `base`. None where they change the same lines differently, or add at the same place."""
    if one in (base, other) or other == base:
        return other if one == base else one
    if any(map(is_binary, (base, one, other))):
        return None
    lines, changes = lines_of(base), set()
    for side in map(lines_of, (one, other)):
        changes |= {
            (edit.start, edit.end, b"".join(side[edit.new_start : edit.new_end])) for edit in edits(lines, side)
        }
    parts, at, last = [], 0, None
    for start, end, text in sorted(changes):
        if start < at or last == (start, end):
            return None
        parts += [*lines[at:start], text]
        at, last = end, (start, end)
    parts = [part for part in (*parts, *lines[at:]) if part]
    # One side's last line has no end, and the other has put lines after it.
    return b"".join(parts) if all(part.endswith(b"\n") for part in parts[:-1]) else None
