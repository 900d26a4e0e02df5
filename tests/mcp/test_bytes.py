"""Editing and paging, over many small cases."""

import base64
import hashlib
from io import BytesIO
from itertools import product

import pytest

from journal.errors import Refused
from observer.mcp import paging
from observer.mcp.editing import MAX_CONTENT_BYTES, MAX_REPLACEMENTS, edited
from observer.mcp.schemas import Read


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"a\r\nb\r\n", b"a", b"1\n2", b"1\r\n2\r\nb\r\n"),
        (b"a\r\nb", b"b", b"b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", b"\nb", b"", b"a\r\n"),
        (b"a\r\nb\r\n", b"a\n", b"", b"b\r\n"),
        (b"a\r\nb\r\n", b"a\r\n", b"a\n", b"a\nb\r\n"),
        (b"a\nb\r\nc\nd\r\n", b"a\nb\nc\nd\n", b"a\nb\nC\nX\nd\n", b"a\nb\r\nC\nX\nd\r\n"),
        (b"a\rb\r\r\nc", b"b", b"B", b"a\rB\r\r\nc"),
        (b"x\nx\r\nx", b"x", b"1\n2", b"1\n2\n1\r\n2\r\n1\r\n2"),
        (b"aaa", b"aa", b"b", b"ba"),
    ],
)
def test_line_ends_follow_the_file(data, old, new, expected):
    assert edited("f", data, old, new, replace_all=True)[0] == expected


@pytest.mark.parametrize(
    ("data", "old", "new", "replace_all", "message"),
    [
        (b"aaa", b"aa", b"b", False, "more than once"),
        (b"a\nb a\r\nb", b"a\nb", b"c", False, "at lines 1, 2"),
        (b"a\0", b"b", b"c", False, "binary"),
        (b"a" * (MAX_REPLACEMENTS + 1), b"a", b"b", True, "100,000 times"),
        (b"a" * 1000, b"a", b"b" * (MAX_CONTENT_BYTES // 100), True, "16,777,216 bytes"),
    ],
    ids=["overlapping", "either line end", "binary", "too many", "too large"],
)
def test_an_edit_is_refused(data, old, new, replace_all, message):
    with pytest.raises(Refused, match=message):
        edited("f", data, old, new, replace_all=replace_all)


@pytest.mark.parametrize("data", [b"", b"\n\n", "a\r\nbé€😀😀 long\n\nend".encode(), b"\0\xff\n" * 5])
def test_pages_add_up_to_the_file(data, monkeypatch):
    for chunk_bytes, max_bytes, max_lines in product((1, 3, 100), range(4, 12), (1, 2, 9)):
        monkeypatch.setattr(paging, "_CHUNK_BYTES", chunk_bytes)
        offset, whole = 0, b""
        while offset is not None:
            page = paging.page_of("f", BytesIO(data), Read("f", 1, offset, max_lines, max_bytes))
            part = base64.b64decode(page.content) if b"\0" in data else page.content.encode()
            assert (page.line, page.sha256) == (whole.count(b"\n") + 1, hashlib.sha256(data).hexdigest())
            assert len(part) <= max_bytes
            if whole.endswith(b"\n"):
                assert paging.page_of("f", BytesIO(data), Read("f", page.line, 0, max_lines, max_bytes)) == page
            offset, whole = page.next_offset, whole + part
        assert whole == data
