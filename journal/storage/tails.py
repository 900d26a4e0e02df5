"""Where the hashes of the latest versions stopped, so that an append hashes only what it adds.

They are filed under their own digests, so whatever is found here is right, whoever left it.
"""

import hashlib
import threading
from collections.abc import Iterable

from journal.storage.deltas import Delta

_KEPT = 256
_states: "dict[str, tuple[int, hashlib._Hash]]" = {}
_lock = threading.Lock()


def remember(hasher: "hashlib._Hash", size: int) -> str:
    """`hasher` has taken `size` bytes. Returns their digest."""
    sha256 = hasher.hexdigest()
    with _lock:
        _states[sha256] = size, hasher.copy()
        if len(_states) > _KEPT:
            del _states[next(iter(_states))]
    return sha256


def resume(sha256: str, size: int) -> "hashlib._Hash | None":
    known = _states.get(sha256)
    return known[1].copy() if known and known[0] == size else None


def hasher_of(pieces: Iterable[bytes]) -> "hashlib._Hash":
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher


def follow(delta: Delta) -> None:
    """Keep up with an append that another process has hashed."""
    if delta.sha256 not in _states and (hasher := resume(delta.base, delta.keep)) and (tail := delta.tail):
        hasher.update(tail)
        remember(hasher, delta.size)
