"""Where the hashes of the latest versions stopped, so that an append hashes only what it adds.

They are filed under their own digests, so whatever is found here is right, whoever left it.
"""

import hashlib
import threading
from collections.abc import Iterable

from journal.storage.deltas import Delta

_KEPT = 256
_states: "dict[str, tuple[int, hashlib._Hash]]" = {}
# Of each log, the version in the tree. Another run's burst of lines must not push that out.
_standing: "dict[str, tuple[int, hashlib._Hash]]" = {}
_lock = threading.Lock()


def _file_in(states: "dict[str, tuple[int, hashlib._Hash]]", hasher: "hashlib._Hash", size: int) -> str:
    sha256 = hasher.hexdigest()
    with _lock:
        states[sha256] = size, hasher
        if len(states) > _KEPT:
            del states[next(iter(states))]
    return sha256


def remember(hasher: "hashlib._Hash", size: int) -> str:
    """`hasher` has taken `size` bytes. Returns their digest."""
    return _file_in(_states, hasher.copy(), size)


def resume(sha256: str, size: int) -> "hashlib._Hash | None":
    known = _states.get(sha256) or _standing.get(sha256)
    return known[1].copy() if known and known[0] == size else None


def hasher_of(pieces: Iterable[bytes]) -> "hashlib._Hash":
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher


def follow(delta: Delta) -> None:
    """The tree takes this delta. Another process may have hashed it."""
    hasher = resume(delta.sha256, delta.size)
    if not hasher and (tail := delta.tail) is not None and (hasher := resume(delta.base, delta.keep)):
        hasher.update(tail)
    with _lock:
        _standing.pop(delta.base, None)
    if hasher:
        _file_in(_standing, hasher, delta.size)
