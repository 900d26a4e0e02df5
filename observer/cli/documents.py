"""The JSON documents in a file, however it was saved."""

import os
import sqlite3
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from journal.bundle import MAX_LINE_BYTES
from journal.errors import WrongCall
from journal.statements.strict_json import Malformed

DATABASE = b"SQLite format 3\0"


def split(lines: Iterator[bytes], limit: int) -> Iterator[bytes]:
    """One on each line, or the whole file as one. Reading stops once that is over `limit`."""
    filled = (text for line in lines if (text := line.removeprefix(BOM_UTF8)).strip())
    first = next(filled, None)
    if first is None:
        return
    if first.lstrip().startswith(b"{") and first.rstrip().endswith(b"}"):
        yield from chain([first], filled)
        return
    # It is laid out over many lines, or its one line is so long that it comes in pieces.
    whole = bytearray(first)
    while len(whole) <= limit and (line := next(filled, None)):
        whole += line
    yield bytes(whole)


def documents_in(path: str, lines: Iterator[bytes]) -> Iterator[bytes]:
    """The file may also be obsigna's database of receipts."""
    first = next(lines, b"")
    for document in _stored(path) if first.startswith(DATABASE) else split(chain([first], lines), MAX_LINE_BYTES):
        if len(document) > MAX_LINE_BYTES:
            raise Malformed(f"it is over {MAX_LINE_BYTES >> 20} MiB: save the file with one object on each line")
        yield document


def _stored(path: str) -> Iterator[bytes]:
    if path == "-" or not os.path.isfile(path):
        raise WrongCall("a database cannot be read from a pipe: name its file")
    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as database:
            # A view could compute for ever.
            if not database.execute(
                "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = 'receipts'"
            ).fetchone():
                raise Malformed("the database has no table of receipts")
            query = "SELECT CAST(receipt_json AS BLOB) FROM receipts ORDER BY chain_id, sequence"
            yield from (document or b"null" for (document,) in database.execute(query))
    except sqlite3.Error as error:
        raise Malformed(f"the database cannot be read: {error}") from None
