"""A difference as a patch that `git apply` takes."""

import hashlib
import re
import zlib
from base64 import b85encode
from collections.abc import Iterator
from typing import Literal

from journal.entries import Entry
from journal.paths import unspell
from observer.review.differences import Difference
from observer.review.lines import Edit

Kind = Literal["header", "hunk", "context", "added", "removed", "data"]
Line = tuple[Kind, bytes]

CONTEXT = 3
_NEEDS_QUOTES = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')
_BYTES_PER_LINE = 52


def _name(prefix: bytes, path: str, *, readable: bool) -> bytes:
    raw = prefix + unspell(path)
    if not _NEEDS_QUOTES.search(raw) or (readable and path.isprintable()):
        return raw
    return b'"%s"' % _NEEDS_QUOTES.sub(lambda odd: b"\\%03o" % odd[0][0], raw)


def git_mode(entry: Entry) -> bytes:
    return b"120000" if entry.type == "link" else b"100755" if entry.mode & 0o100 else b"100644"


def patch_lines(
    difference: Difference, *, context: int = CONTEXT, algorithm: str = "sha1", readable: bool = False
) -> Iterator[Line]:
    """Each with its end. A `readable` patch is for a person: it has plain names and no binary data."""
    before, after = difference.before, difference.after
    old, new = (_name(*pair, readable=readable) for pair in ((b"a/", difference.old_path), (b"b/", difference.path)))
    headers = []
    if before and after:
        if git_mode(before) != git_mode(after):
            headers += [b"old mode " + git_mode(before), b"new mode " + git_mode(after)]
        if difference.old_path != difference.path:
            source, target = (_name(b"", path, readable=readable) for path in (difference.old_path, difference.path))
            headers += [b"rename from " + source, b"rename to " + target]
    elif entry := before or after:
        headers.append((b"deleted" if before else b"new") + b" file mode " + git_mode(entry))
    if difference.keeps_bytes and not headers:
        return
    if not difference.keeps_bytes and difference.is_known:
        ids = (
            _blob_id(data if entry else None, algorithm)
            for entry, data in ((before, difference.old), (after, difference.new))
        )
        mode = b" " + git_mode(after) if before and after and git_mode(before) == git_mode(after) else b""
        headers.append(b"index " + b"..".join(each[:12] if readable else each for each in ids) + mode)
    yield from (("header", line + b"\n") for line in (b"diff --git %s %s" % (old, new), *headers))
    old, new = old if before else b"/dev/null", new if after else b"/dev/null"
    if not difference.is_known or (difference.is_binary and readable):
        yield "header", b"Binary files %s and %s differ\n" % (old, new)
    elif difference.is_binary:
        yield "header", b"GIT binary patch\n"
        yield from (("data", line) for data in (difference.new, difference.old) for line in _literal(data or b""))
    elif difference.compared[2]:
        for mark, name in ((b"---", old), (b"+++", new)):
            yield "header", b"%s %s%s\n" % (mark, name, b"\t" if b" " in name else b"")
        yield from _hunks(*difference.compared, context)


def _blob_id(data: bytes | None, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm, b"blob %d\0" % len(data or b""), usedforsecurity=False)
    digest.update(data or b"")
    return b"0" * 2 * digest.digest_size if data is None else digest.hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data, 1)
    for start in range(0, len(packed), _BYTES_PER_LINE):
        piece = packed[start : start + _BYTES_PER_LINE]
        # Its length as a letter: A to Z, then a to z.
        yield bytes([len(piece) + (64 if len(piece) <= 26 else 70)]) + b85encode(piece, pad=True) + b"\n"
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes], edits: list[Edit], context: int) -> Iterator[Line]:
    groups: list[list[Edit]] = []
    for edit in edits:
        if groups and edit.start - groups[-1][-1].end <= 2 * context:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        first, last = group[0], group[-1]
        lead, trail = min(context, first.start), min(context, len(old) - last.end)
        spans = ((first.start - lead, last.end + trail), (first.new_start - lead, last.new_end + trail))
        yield "hunk", b"@@ -%d,%d +%d,%d @@\n" % tuple(n for a, b in spans for n in (a + (b > a), b - a))
        at = first.start - lead
        for edit in group:
            yield from _marked("context", b" ", old[at : edit.start])
            yield from _marked("removed", b"-", old[edit.start : edit.end])
            yield from _marked("added", b"+", new[edit.new_start : edit.new_end])
            at = edit.end
        yield from _marked("context", b" ", old[at : at + trail])


def _marked(kind: Kind, mark: bytes, lines: list[bytes]) -> Iterator[Line]:
    for line in lines:
        if line.endswith(b"\n"):
            yield kind, mark + line
        else:
            yield kind, mark + line + b"\n"
            yield "context", b"\\ No newline at end of file\n"
