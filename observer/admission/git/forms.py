"""Whether what a record shows in a working tree is what git holds. Records have only digests to compare."""

import stat
from collections.abc import Iterable
from hashlib import sha256

from journal.entries import Entry, is_folder
from journal.paths import unspell
from observer.admission.git.attributes import Attributes
from observer.admission.git.objects import Item, Objects

_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
_UNPRINTABLE = bytes({*range(32), 127} - set(b"\b\t\n\f\r\x1b"))
_NOUNS = {"file": "a file", "executable": "an executable file", "link": "a link", None: "no file"}


def kind_of(entry: Entry | None) -> str | None:
    """In git's terms, in which a folder is nothing, and of a mode only the owner's right to execute counts."""
    if entry is None or entry.type == "folder":
        return None
    return "executable" if entry.type == "file" and entry.mode & stat.S_IXUSR else entry.type


def is_same(one: Entry | None, other: Entry | None) -> bool:
    first, second = (
        (kind_of(entry), entry.sha256, entry.target) if entry and kind_of(entry) else None for entry in (one, other)
    )
    return first == second


def _digest(chunks: Iterable[bytes]) -> str:
    hasher = sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def _digest_with_crlf(chunks: Iterable[bytes]) -> str | None:
    """None unless git takes it for text with plain LF line ends, the one case in which converting loses nothing."""
    hasher, is_plain, printable, unprintable = sha256(), True, 0, 0
    for chunk in chunks:
        is_plain = is_plain and b"\0" not in chunk and b"\r" not in chunk
        kept = len(chunk.translate(None, _UNPRINTABLE))
        printable += kept - chunk.count(b"\n")
        unprintable += len(chunk) - kept
        hasher.update(chunk.replace(b"\n", b"\r\n"))
    return hasher.hexdigest() if is_plain and unprintable <= printable >> 7 else None


class Forms:
    def __init__(self, objects: Objects, attributes: Attributes) -> None:
        self._objects, self._attributes = objects, attributes

    def mismatch(self, path: str, item: Item | None, entry: Entry | None) -> str | None:
        """What git holds, if `entry` is no working form of it."""
        held, seen = item.kind if item else None, kind_of(entry)
        if held == "submodule":
            return None if is_folder(entry) else "a submodule"
        if held != seen:
            return f"{_NOUNS[held]} in place of {_NOUNS.get(seen, 'a special file')}"
        if item and entry and not self._has_contents(path, item, entry):
            return "another target" if held == "link" else "other contents"
        return None

    def _has_contents(self, path: str, item: Item, entry: Entry) -> bool:
        digest = _digest(self._objects.chunks(item.id))
        if entry.type == "link":
            return digest == _digest([unspell(entry.target)])
        if digest == entry.sha256:
            return True
        conversion = self._attributes.conversion(path)
        if conversion == "lfs":
            return digest == _digest([_LFS_POINTER.format(entry.sha256, entry.size).encode()])
        converted = _digest_with_crlf(self._objects.chunks(item.id)) if conversion == "line-ends" else None
        return converted is not None and converted == entry.sha256
