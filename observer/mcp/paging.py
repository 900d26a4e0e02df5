"""One page of a file, taken in the same pass as the digest, so that both are of the same bytes."""

import base64
import codecs
import hashlib
from functools import partial
from typing import BinaryIO, Literal

from journal.errors import Refused, WrongCall
from observer.mcp.schemas import Page, Read
from observer.review.lines import is_binary, lines_of

MAX_READ_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 20


def page_of(path: str, file: BinaryIO, asked: Read) -> Page:
    if asked.offset and asked.line > 1:
        raise WrongCall("give `line` or `offset`, not both")
    digest, size, feeds, data, ends_open = hashlib.sha256(), 0, 0, b"", False
    offset, line, binary = asked.offset if asked.line == 1 else None, asked.line, asked.encoding == "base64"
    for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
        if size > MAX_READ_BYTES:
            raise Refused(f"'{path}' has grown beyond the {MAX_READ_BYTES:,} bytes that this tool takes")
        digest.update(chunk)
        binary = binary or (not size and is_binary(chunk))
        in_chunk = chunk.count(b"\n")
        if offset is None and feeds + in_chunk >= line - 1:
            offset = size + len(chunk) - len(chunk.split(b"\n", line - 1 - feeds)[-1])
        if offset is not None:
            start = max(0, offset - size)
            data += chunk[start : start + asked.max_bytes - len(data)]
            if size <= offset <= size + len(chunk):
                line = 1 + feeds + chunk.count(b"\n", 0, start)
        size, feeds, ends_open = size + len(chunk), feeds + in_chunk, not chunk.endswith(b"\n")
    lines = feeds + ends_open
    if offset is None or offset > size:
        raise WrongCall(f"the page begins after the end of '{path}', which has {lines:,} lines and {size:,} bytes")
    encoding: Literal["utf-8", "lossy-utf-8", "base64"]
    if binary:
        encoding, content = "base64", base64.b64encode(data).decode()
    else:
        data = _trimmed(data, asked.max_lines, is_cut=offset + len(data) < size)
        content = data.decode(errors="replace")
        encoding = "utf-8" if content.encode() == data else "lossy-utf-8"
    end = offset + len(data)
    return Page(path, size, lines, line, offset, encoding, content, digest.hexdigest(), end if end < size else None)


def _trimmed(data: bytes, max_lines: int, *, is_cut: bool) -> bytes:
    """A page ends with a line, or inside a very long one with a character."""
    lines = lines_of(data)[:max_lines]
    if not is_cut or lines[-1].endswith(b"\n"):
        return b"".join(lines)
    return b"".join(lines[:-1]) or data[: codecs.utf_8_decode(data, "replace", False)[1]]
