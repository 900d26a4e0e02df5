"""Paths as evidence spells them.

A name is bytes. Valid UTF-8 is spelled as itself. Any other byte is U+0000 and two hex digits: no name can hold a NUL,
so the spelling is reversible and changes no ordinary name.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4095
MAX_DEPTH = 128

STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPE = re.compile(b"\0([89a-f][0-9a-f])")


def spell(raw: bytes) -> str:
    text = raw.decode(errors="surrogateescape")
    return text if text.isascii() else STRAY_BYTE.sub(lambda stray: f"\0{ord(stray[0]) & 0xFF:02x}", text)


def unspell(text: str) -> bytes:
    raw = text.encode()
    return _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), raw) if "\0" in text else raw


def text_fault(text: str) -> str | None:
    """Why `text` cannot be a path or a link's target, if so."""
    if not text:
        return "it is empty"
    raw = unspell(text)
    if len(raw) > MAX_PATH_BYTES:
        return f"it is longer than {MAX_PATH_BYTES} bytes"
    if "\0" in text and (b"\0" in raw or spell(raw) != text):
        return "it holds a NUL"
    return None


@lru_cache(maxsize=2048)
def path_fault(path: str) -> str | None:
    """Why `path` does not name exactly one place below a workspace, if so."""
    if fault := text_fault(path):
        return fault
    names = unspell(path).split(b"/")
    if not names[0] or b".." in names:
        return "it leads out of the workspace"
    if b"" in names or b"." in names:
        return "it names the workspace itself" if path == "." else "it holds an empty or a '.' part"
    if len(names) > MAX_DEPTH:
        return f"it is more than {MAX_DEPTH} folders deep"
    if max(map(len, names)) > MAX_NAME_BYTES:
        return f"a name in it is longer than {MAX_NAME_BYTES} bytes"
    return None


def can_hold_names(folder: str) -> bool:
    """Whether a name of any length in this folder still gives a valid path."""
    return folder.count("/") + 1 < MAX_DEPTH and len(unspell(folder)) + 1 + MAX_NAME_BYTES <= MAX_PATH_BYTES


def join(folder: str, path: str) -> str:
    """Join two relative paths, where the empty one is the top."""
    return f"{folder}/{path}" if folder and path else folder or path


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def ancestors(path: str) -> Iterator[str]:
    """The folders above a relative path, outermost first, without the top."""
    end = path.find("/")
    while end != -1:
        yield path[:end]
        end = path.find("/", end + 1)


def below(folder: str, path: str) -> str | None:
    """`path` as seen from `folder`: empty for the folder itself, and None if it lies elsewhere."""
    if path == folder:
        return ""
    prefix = folder if not folder or folder.endswith("/") else folder + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(below(folder, path) is not None for folder in folders)


def is_gits_own(path: str) -> bool:
    """A `.git`, or anything in one."""
    return "/.git/" in f"/{path}/"
