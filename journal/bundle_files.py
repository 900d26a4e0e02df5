"""Reading a bundle from a file."""

import os
from collections.abc import Iterator
from functools import partial

from journal.bundle import MAX_LINE_BYTES, check_size


def lines_in(path: str) -> Iterator[bytes]:
    """Of a bundle, where `-` is standard input."""
    with open(0 if path == "-" else path, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        yield from iter(partial(file.readline, MAX_LINE_BYTES + 1), b"")
