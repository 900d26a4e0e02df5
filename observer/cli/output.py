"""Printing. Names and messages may come from an agent, so they reach a terminal only as inert text."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TextIO

from journal.errors import WrongCall
from observer.cli.progress import Working

EXAMPLES = 5


def inert(text: str) -> str:
    if text.isprintable():
        return text
    text = re.sub("\0([89a-f][0-9a-f])", r"\\x\1", text)
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(line: str = "", file: TextIO | None = None) -> None:
    Working.end()
    file = file or sys.stdout
    print(inert(line).encode(file.encoding, "backslashreplace").decode(file.encoding), file=file)


def print_json(value: object, file: TextIO | None = None) -> None:
    """In ASCII, so that it too is safe to look at."""
    import json

    import msgspec

    Working.end()
    print(json.dumps(msgspec.to_builtins(value)), file=file or sys.stdout)


def report(as_json: bool, value: object, *lines: str, file: TextIO | None = None) -> None:
    if as_json:
        print_json(value, file)
    for line in () if as_json else lines:
        say(line, file)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str]) -> str:
    return ", ".join(names[:EXAMPLES]) + (f" and {len(names) - EXAMPLES:,} more" if len(names) > EXAMPLES else "")


class OutputFile:
    """A file that appears whole or not at all. Its folder is fixed now, so a link made later cannot redirect it."""

    def __init__(self, path: str) -> None:
        self._path = path
        # A device or a pipe, such as /dev/stdout, cannot be replaced.
        self._direct = path == "-" or (os.path.exists(path) and not os.path.isfile(path))
        if os.path.isdir(path):
            raise WrongCall(f"{path} is a folder")
        folder, self._name = os.path.split(os.path.realpath(path))
        if not self._direct:
            if not os.access(folder, os.W_OK | os.X_OK):
                raise WrongCall(f"cannot write {path}: its folder is missing or not writable")
            self._folder = os.open(folder, os.O_PATH | os.O_DIRECTORY)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        if self._direct:
            with open(1 if self._path == "-" else self._path, "wb", closefd=self._path != "-") as file:
                yield file
            return
        draft = f".observer-{os.urandom(6).hex()}.part"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=self._folder), "wb") as file:
                yield file
            os.rename(draft, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=self._folder)
