"""One folder as a Merkle map: a 16-way trie over the hashes of its names.

Its shape follows from its contents alone, so equal folders have equal digests whatever their history. Nodes never
change: an update makes new ones along one path and shares the rest. Children are loaded when they are first needed.
"""

from bisect import insort
from collections.abc import Callable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import Annotated

from msgspec import Meta

from journal.canonical import Count, Digest, Document, domain
from journal.entries import Entry
from journal.errors import BadEvidence
from journal.paths import unspell

BUCKET_SIZE = 16
FANOUT = 16
_KEY_BYTES = 32
_NAME, _ENTRY, _BUCKET, _BRANCH = map(domain, ("name", "entry", "bucket", "branch"))


@lru_cache(maxsize=4096)
def key_of(name: str) -> bytes:
    return sha256(_NAME + unspell(name)).digest()


class Slot:
    """A name in a folder. `line` is its key and its entry's hash; an opaque slot has nothing else."""

    __slots__ = ("children", "entry", "line", "name", "node")

    def __init__(self, line: bytes, name: str, entry: Entry | None, children: bytes, node: "Node | None") -> None:
        self.line = line
        self.name = name
        self.entry = entry
        self.children = children
        self.node = node


def make_slot(name: str, entry: Entry, children: bytes = b"", node: "Node | None" = None) -> Slot:
    text = f"{entry.type} {entry.mode:o} {entry.size} {entry.sha256 or ''} {children.hex()} {entry.target}"
    return Slot(key_of(name) + sha256(_ENTRY + text.encode()).digest(), name, entry, children, node)


class Bucket:
    __slots__ = ("count", "digest", "lines", "slots")

    def __init__(self, slots: dict[bytes, Slot], lines: list[bytes] | None = None) -> None:
        self.slots = slots
        self.count = len(slots)
        self.lines = lines or sorted([slot.line for slot in slots.values()])
        self.digest = sha256(_BUCKET + b"".join(self.lines)).digest()


class Branch:
    __slots__ = ("count", "digest", "digests", "nodes")

    def __init__(self, count: int, digests: list[bytes], nodes: "list[Node | None]") -> None:
        self.count = count
        self.digests = digests
        self.nodes = nodes
        self.digest = sha256(_BRANCH + count.to_bytes(8) + b"".join(digests)).digest()

    def child(self, index: int, load: "Load") -> "Node":
        node = self.nodes[index]
        if node is None:
            node = self.nodes[index] = load(self.digests[index])
        return node


Node = Bucket | Branch
Load = Callable[[bytes], Node]
EMPTY = Bucket({})


def _nibble(key: bytes, level: int) -> int:
    if level >= 2 * _KEY_BYTES:
        raise BadEvidence("a folder's trie is deeper than its keys are long")
    byte = key[level >> 1]
    return byte & 15 if level & 1 else byte >> 4


def build(slots: dict[bytes, Slot], level: int = 0) -> Node:
    if len(slots) <= BUCKET_SIZE:
        return Bucket(slots) if slots else EMPTY
    parts: list[dict[bytes, Slot]] = [{} for _ in range(FANOUT)]
    for key, slot in slots.items():
        parts[_nibble(key, level)][key] = slot
    nodes = [build(part, level + 1) for part in parts]
    return Branch(len(slots), [node.digest for node in nodes], list(nodes))


def find(node: Node, key: bytes, load: Load) -> Slot | None:
    level = 0
    while isinstance(node, Branch):
        node = node.child(_nibble(key, level), load)
        level += 1
    return node.slots.get(key)


def put(node: Node, key: bytes, slot: Slot | None, load: Load, level: int = 0) -> Node:
    """The map with `key` set to `slot`, or without it."""
    if isinstance(node, Bucket):
        slots, lines = node.slots.copy(), node.lines.copy()
        if old_slot := slots.pop(key, None):
            lines.remove(old_slot.line)
        if slot:
            slots[key] = slot
            insort(lines, slot.line)
        return Bucket(slots, lines) if 0 < len(slots) <= BUCKET_SIZE else build(slots, level)
    index = _nibble(key, level)
    old = node.child(index, load)
    new = put(old, key, slot, load, level + 1)
    digests, nodes = node.digests.copy(), node.nodes.copy()
    digests[index], nodes[index] = new.digest, new
    branch = Branch(node.count + new.count - old.count, digests, nodes)
    return branch if branch.count > BUCKET_SIZE else Bucket(dict(items(branch, load)))


def items(node: Node, load: Load) -> Iterator[tuple[bytes, Slot]]:
    if isinstance(node, Bucket):
        yield from node.slots.items()
    else:
        for index in range(FANOUT):
            yield from items(node.child(index, load), load)


class StoredBucket(Document, frozen=True, tag="bucket"):
    """`shown` holds name, entry and, for a folder, the digest of its map."""

    shown: tuple[tuple[str, Entry, Digest | None], ...] = ()
    opaque: tuple[Annotated[str, Meta(pattern=r"\A[0-9a-f]{128}\Z")], ...] = ()


class StoredBranch(Document, frozen=True, tag="branch"):
    count: Count
    children: Annotated[tuple[Digest, ...], Meta(min_length=FANOUT, max_length=FANOUT)]


StoredNode = StoredBucket | StoredBranch


def store(node: Node, show: Callable[[Slot], bool] = lambda _: True) -> StoredNode:
    if isinstance(node, Branch):
        return StoredBranch(node.count, tuple(digest.hex() for digest in node.digests))
    shown, opaque = [], []
    for _, slot in sorted(node.slots.items()):
        if slot.entry and show(slot):
            shown.append((slot.name, slot.entry, slot.children.hex() or None))
        else:
            opaque.append(slot.line.hex())
    return StoredBucket(tuple(shown), tuple(opaque))


def restore(stored: StoredNode) -> Node:
    if isinstance(stored, StoredBranch):
        return Branch(stored.count, [bytes.fromhex(child) for child in stored.children], [None] * FANOUT)
    slots = [make_slot(name, entry, bytes.fromhex(children or "")) for name, entry, children in stored.shown]
    slots += [Slot(bytes.fromhex(line), "", None, b"", None) for line in stored.opaque]
    bucket = Bucket({slot.line[:_KEY_BYTES]: slot for slot in slots})
    if bucket.count != len(slots):
        raise BadEvidence("a folder holds one name twice")
    return bucket
