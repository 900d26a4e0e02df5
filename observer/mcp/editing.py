"""Replacing text in a file's bytes. Nothing is decoded, so all that does not match stays as it is."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, takewhile

from journal.errors import Refused, WrongCall
from observer.review.lines import is_binary

MAX_CONTENT_BYTES = 16 << 20
MAX_REPLACEMENTS = 100_000
_LINES_NAMED = 5
_LINE_END = re.compile(rb"\r?\n")


def check_size(path: str, size: int) -> None:
    if size > MAX_CONTENT_BYTES:
        raise Refused(f"'{path}' would have more than the {MAX_CONTENT_BYTES:,} bytes that this tool takes")


def edited(path: str, data: bytes, old: bytes, new: bytes, *, replace_all: bool) -> tuple[bytes, int]:
    """With the number of replacements. A line feed stands for either line end, unless the text has a CR of its own."""
    if old == new:
        raise WrongCall("`old` and `new` are the same, so the edit would change nothing")
    spans = list(islice(_spans(data, old, overlapping=not replace_all), MAX_REPLACEMENTS + 1))
    if not spans:
        advice = "it is binary, so use `write`" if is_binary(data) else "copy the text exactly, with its spaces"
        raise Refused(f"`old` does not stand in '{path}': {advice}")
    if len(spans) > 1 and not replace_all:
        lines = [str(data.count(b"\n", 0, start) + 1) for start, _ in spans[:_LINES_NAMED]]
        places = ", ".join(lines) + (" and more" if len(spans) > _LINES_NAMED else "")
        raise Refused(
            f"`old` stands more than once in '{path}', at lines {places}: add the text around it, or set `replace_all`"
        )
    if len(spans) > MAX_REPLACEMENTS:
        raise Refused(f"`old` stands more than {MAX_REPLACEMENTS:,} times in '{path}': use `write`")
    adapts = b"\n" in new and b"\r" not in old + new and b"\r\n" in data
    result, at, feed = bytearray(), 0, -1
    for start, end in spans:
        result += data[at:start]
        if adapts:
            if feed < start:
                feed = found if (found := data.find(b"\n", start)) >= 0 else len(data)
                # A last line with no end of its own goes by the one before it.
                nearest = feed if found >= 0 else data.rfind(b"\n")
                usual = b"\r\n" if data.endswith(b"\r", 0, nearest) else b"\n"
            result += _with_line_ends(old, new, _LINE_END.findall(data, start, end), usual)
        else:
            result += new
        check_size(path, len(result))
        at = end
    check_size(path, len(result) + len(data) - at)
    return bytes(result) + data[at:], len(spans)


def _spans(data: bytes, old: bytes, *, overlapping: bool) -> Iterator[tuple[int, int]]:
    # The search runs on a copy without the CR of each CRLF. `dropped` holds where in the copy those were.
    plain, dropped = data, array("L")
    if b"\n" in old and b"\r" not in old:
        plain = data.replace(b"\r\n", b"\n")
        dropped.extend(found.start() - count for count, found in enumerate(re.finditer(b"\r\n", data)))
    start = plain.find(old)
    while start >= 0:
        end = start + len(old)
        yield start + bisect_left(dropped, start), end + bisect_left(dropped, end)
        start = plain.find(old, start + 1 if overlapping else end)


def _in_common(one: list[bytes], other: list[bytes]) -> int:
    """How many lines both begin with."""
    return sum(takewhile(bool, map(bytes.__eq__, one, other)))


def _with_line_ends(old: bytes, new: bytes, ends: list[bytes], usual: bytes) -> bytes:
    """`ends` are those of the match. Lines that were given only for context keep theirs, even in a mixed file."""
    olds, (*news, rest) = old.split(b"\n")[:-1], new.split(b"\n")
    leading = _in_common(olds, news)
    trailing = _in_common(olds[leading:][::-1], news[leading:][::-1])
    replaced, added = ends[leading : len(ends) - trailing], len(news) - leading - trailing
    middle = replaced[:added] + [replaced[-1] if replaced else usual] * (added - len(replaced))
    chosen = ends[:leading] + middle + ends[len(ends) - trailing :]
    return b"".join(line + end for line, end in zip(news, chosen, strict=True)) + rest
