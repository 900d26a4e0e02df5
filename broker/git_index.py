"""Telling a refresh of git's index, which renews only cached times, from a change to what it stages."""

import hashlib
import re
import struct

_INDEX_PATH = re.compile(r"(\A|/)\.git/((worktrees|modules)/.+/)?index\Z", re.DOTALL)
MAX_BYTES = 128 << 20
_HEADER = struct.Struct(">4sII")
_MODE, _OBJECT = slice(24, 28), 40
_EXTENDED = 0x4000
# These extensions hold entries of their own or decide what a commit contains. The others cache times and offsets.
_STAGING_EXTENSIONS = (b"link", b"sdir", b"TREE")


def is_index(path: str) -> bool:
    return path.endswith("index") and _INDEX_PATH.search(path) is not None


def is_index_lock(path: str) -> bool:
    return path.endswith(".lock") and is_index(path.removesuffix(".lock"))


def staged_digest(data: bytes) -> bytes | None:
    """Covers each entry's mode, object, flags and path. None for a file that is no index."""
    # The index does not say which hash its repository uses. Only the right width parses to the end.
    for object_bytes in (20, 32):
        try:
            return _digest(data, object_bytes)
        except (ValueError, IndexError, struct.error):
            continue
    return None


def _digest(data: bytes, object_bytes: int) -> bytes:
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("no git index")
    hasher, start = hashlib.sha256(), _HEADER.size
    for _ in range(count):
        flags = start + _OBJECT + object_bytes
        name = flags + (4 if int.from_bytes(data[flags : flags + 2]) & _EXTENDED else 2)
        if version == 4:
            # The name follows a varint: how much of the previous name to drop.
            while data[name] & 0x80:
                name += 1
            name += 1
        end = data.index(0, name) + 1
        hasher.update(data[start + _MODE.start : start + _MODE.stop] + data[start + _OBJECT : end])
        start = end if version == 4 else end + (start - end) % 8
    while start < len(data) - object_bytes:
        extension, length = struct.unpack_from(">4sI", data, start)
        end = start + 8 + length
        if extension in _STAGING_EXTENSIONS:
            hasher.update(data[start:end])
        start = end
    if start != len(data) - object_bytes:
        raise ValueError("the index does not end at its checksum")
    return hasher.digest()
