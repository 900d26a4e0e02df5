"""RFC 6962 trees: pairs of prove and check."""

from collections.abc import Callable, Sequence
from hashlib import sha256

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

# Gives the hash of the complete subtree at (level, index); level 0 holds the leaves.
Subtrees = Callable[[int, int], bytes]


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def peaks(subtrees: Subtrees, start: int, end: int) -> list[bytes]:
    """The complete subtrees that make up leaves `start` to `end`, largest first."""
    found = []
    while start < end:
        level = (end - start).bit_length() - 1
        found.append(subtrees(level, start >> level))
        start += 1 << level
    return found


def root_of(peak_hashes: Sequence[bytes]) -> bytes:
    if not peak_hashes:
        return EMPTY_ROOT
    root = peak_hashes[-1]
    for left in reversed(peak_hashes[:-1]):
        root = node_hash(left, root)
    return root


def push(peak_hashes: list[bytes], size: int, leaf: bytes) -> list[bytes]:
    """Add a leaf to the peaks of a tree of `size`. Returns the subtrees that it completes, by level."""
    completed = [leaf]
    while size & 1:
        completed.append(node_hash(peak_hashes.pop(), completed[-1]))
        size >>= 1
    peak_hashes.append(completed[-1])
    return completed


def _descent(last: int, size: int, *, to_leaf: bool) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Walk from the top towards leaf `last`. Returns the siblings passed, lowest first, and where the walk ended.

    Unless `to_leaf`, it ends at the first subtree whose last leaf that is.
    """
    start, end, siblings = 0, size, []
    while end - start > 1 and (to_leaf or end != last + 1):
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if last < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return siblings[::-1], (start, end)


def prove_inclusion(subtrees: Subtrees, index: int, size: int) -> list[bytes]:
    siblings, _ = _descent(index, size, to_leaf=True)
    return [root_of(peaks(subtrees, *span)) for span in siblings]


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    siblings, _ = _descent(index, size, to_leaf=True)
    if not 0 <= index < size or len(proof) != len(siblings) or any(len(h) != HASH_BYTES for h in (leaf, *proof)):
        return False
    for (start, _), sibling in zip(siblings, proof, strict=True):
        leaf = node_hash(sibling, leaf) if start < index else node_hash(leaf, sibling)
    return leaf == root


def prove_consistency(subtrees: Subtrees, old_size: int, size: int) -> list[bytes]:
    siblings, reached = _descent(old_size - 1, size, to_leaf=False)
    # A subtree that starts at leaf 0 is the whole old tree, whose root the checker has.
    return [root_of(peaks(subtrees, *span)) for span in ([reached] if reached[0] else []) + siblings]


def check_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Every tree extends the empty one, so an `old_size` of 0 has no proof and is refused."""
    siblings, reached = _descent(old_size - 1, size, to_leaf=False)
    hashes = list(proof) if reached[0] else [old_root, *proof]
    if not 0 < old_size <= size or len(hashes) != len(siblings) + 1 or any(len(h) != HASH_BYTES for h in proof):
        return False
    old = new = hashes[0]
    for (start, _), sibling in zip(siblings, hashes[1:], strict=True):
        if start < old_size:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return (old, new) == (old_root, root)
