"""One folder as a Merkle map: a 16-way trie over the hashes of its names.

Its shape follows from its contents alone, so equal folders have equal digests whatever their history. Nodes never
change: an update makes new ones along one path and shares the rest. Children are loaded when they are first needed.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from journal.canonical import Count, Digest, Document, domain
from journal.entries import Entry
from journal.errors import BadEvidence
from journal.paths import unspell

BUCKET_SIZE = 16
FANOUT = 16
_HASH, _LINE = 32, 64

_NAME, _ENTRY, _BUCKET, _BRANCH = map(domain, ("name", "entry", "bucket", "branch"))
_LINES_AT, _DIGESTS_AT = len(_BUCKET), len(_BRANCH) + 8


@lru_cache(maxsize=4096)
def key_of(name: str) -> bytes:
    return sha256(_NAME + unspell(name)).digest()


class Slot(Struct, eq=False, gc=False):
    """A name in a folder. An opaque one has no entry. `children` is the digest of a folder's own map."""

    name: str
    entry: Entry | None
    children: bytes = b""
    node: "Node | None" = None


def _hash_of(slot: Slot) -> bytes:
    entry = slot.entry
    assert entry
    text = f"{entry.type} {entry.mode:o} {entry.size} {entry.sha256 or ''} {slot.children.hex()} {entry.target}"
    return sha256(_ENTRY + text.encode()).digest()


class Bucket(Struct, eq=False, gc=False):
    """`data` is what `digest` is the hash of: a line for each slot, made of its key and its entry's hash."""

    digest: bytes
    data: bytes
    count: int
    slots: list[Slot]

    @property
    def lines(self) -> list[bytes]:
        return [self.data[at : at + _LINE] for at in range(_LINES_AT, len(self.data), _LINE)]


class Branch(Struct, eq=False, gc=False):
    """`data` is what `digest` is the hash of: the count, and each child's digest."""

    digest: bytes
    data: bytes
    count: int
    nodes: "list[Node | None]"

    @property
    def digests(self) -> list[bytes]:
        return [self.data[at : at + _HASH] for at in range(_DIGESTS_AT, len(self.data), _HASH)]

    def child(self, index: int, load: "Load") -> "Node":
        node = self.nodes[index]
        if node is None:
            at = _DIGESTS_AT + index * _HASH
            node = self.nodes[index] = load(self.data[at : at + _HASH])
        return node


Node = Bucket | Branch
Load = Callable[[bytes], Node]
Lined = tuple[bytes, Slot]
# Each node on the way to a slot, with the place in it where the way goes on. It may lead through several folders.
Trail = list[tuple[Node, int]]


def _bucket(data: bytes, slots: list[Slot]) -> Bucket:
    return Bucket(sha256(data).digest(), data, len(slots), slots)


def _bucket_of(lined: Iterable[Lined]) -> Bucket:
    ordered = sorted(lined, key=lambda pair: pair[0])
    return _bucket(_BUCKET + b"".join([line for line, _ in ordered]), [slot for _, slot in ordered])


def _branch(count: int, digests: bytes, nodes: "list[Node | None]") -> Branch:
    data = _BRANCH + count.to_bytes(8) + digests
    return Branch(sha256(data).digest(), data, count, nodes)


EMPTY = _bucket_of(())


def _nibble(key: bytes, level: int) -> int:
    if level >= 2 * _HASH:
        raise BadEvidence("a folder's trie is deeper than its keys are long")
    byte = key[level >> 1]
    return byte & 15 if level & 1 else byte >> 4


def lined(slot: Slot) -> Lined:
    return key_of(slot.name) + _hash_of(slot), slot


def build(slots: list[Lined], level: int = 0) -> Node:
    if len(slots) <= BUCKET_SIZE:
        return _bucket_of(slots) if slots else EMPTY
    parts: list[list[Lined]] = [[] for _ in range(FANOUT)]
    for pair in slots:
        parts[_nibble(pair[0], level)].append(pair)
    nodes = [build(part, level + 1) for part in parts]
    return _branch(len(slots), b"".join([node.digest for node in nodes]), list(nodes))


def _place(bucket: Bucket, key: bytes) -> int:
    """Of the line that begins with `key`, or -1."""
    at = bucket.data.find(key, _LINES_AT)
    while at >= 0 and (at - _LINES_AT) % _LINE:
        at = bucket.data.find(key, at + 1)
    return -1 if at < 0 else (at - _LINES_AT) // _LINE


def find(node: Node, key: bytes, load: Load, trail: Trail) -> Slot | None:
    """Adds the way there to `trail`."""
    level = 0
    while isinstance(node, Branch):
        trail.append((node, index := _nibble(key, level)))
        node, level = node.nodes[index] or node.child(index, load), level + 1
    trail.append((node, index := _place(node, key)))
    return node.slots[index] if index >= 0 else None


def replaced(trail: Trail, slot: Slot) -> Trail:
    """The same way through new nodes, which lead to `slot` in place of the one that it ends at."""
    new: Trail = []
    child: Node | None = None
    for node, index in reversed(trail):
        data = node.data
        if isinstance(node, Bucket):
            slots, at = node.slots.copy(), _LINES_AT + _HASH + index * _LINE
            if child is not None:
                folder = slots[index]
                slot = Slot(folder.name, folder.entry, child.digest, child)
            slots[index], data = slot, b"".join((data[:at], _hash_of(slot), data[at + _HASH :]))
            child = Bucket(sha256(data).digest(), data, node.count, slots)
        else:
            assert child is not None
            nodes, at = node.nodes.copy(), _DIGESTS_AT + index * _HASH
            nodes[index], data = child, b"".join((data[:at], child.digest, data[at + _HASH :]))
            child = Branch(sha256(data).digest(), data, node.count, nodes)
        new.append((child, index))
    new.reverse()
    return new


def put(node: Node, key: bytes, slot: Slot | None, load: Load, level: int = 0) -> Node:
    """The map with `key` set to `slot`, or without it."""
    if isinstance(node, Bucket):
        slots, data = node.slots.copy(), node.data
        if (index := _place(node, key)) >= 0:
            at = _LINES_AT + index * _LINE
            del slots[index]
            data = data[:at] + data[at + _LINE :]
        if slot:
            index = bisect(range(_LINES_AT, len(data), _LINE), key, key=lambda at: data[at : at + _HASH])
            at = _LINES_AT + index * _LINE
            slots.insert(index, slot)
            data = data[:at] + key + _hash_of(slot) + data[at:]
        bucket = _bucket(data, slots)
        return bucket if 0 < len(slots) <= BUCKET_SIZE else build(list(items(bucket, load)), level)
    index = _nibble(key, level)
    old, nodes, at = node.child(index, load), node.nodes.copy(), _DIGESTS_AT + index * _HASH
    new = nodes[index] = put(old, key, slot, load, level + 1)
    digests = node.data[_DIGESTS_AT:at] + new.digest + node.data[at + _HASH :]
    branch = _branch(node.count + new.count - old.count, digests, nodes)
    return branch if branch.count > BUCKET_SIZE else _bucket_of(items(branch, load))


def items(node: Node, load: Load) -> Iterator[Lined]:
    if isinstance(node, Bucket):
        yield from zip(node.lines, node.slots, strict=True)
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
    for number, slot in enumerate(node.slots):
        if slot.entry and show(slot):
            shown.append((slot.name, slot.entry, slot.children.hex() or None))
        else:
            opaque.append(node.data[_LINES_AT + number * _LINE :][:_LINE].hex())
    return StoredBucket(tuple(shown), tuple(opaque))


def restore(stored: StoredNode) -> Node:
    if isinstance(stored, StoredBranch):
        return _branch(stored.count, bytes.fromhex("".join(stored.children)), [None] * FANOUT)
    slots = [lined(Slot(name, entry, bytes.fromhex(children or ""))) for name, entry, children in stored.shown]
    slots += [(bytes.fromhex(line), Slot("", None)) for line in stored.opaque]
    if len({line[:_HASH] for line, _ in slots}) != len(slots):
        raise BadEvidence("a folder holds one name twice")
    return _bucket_of(slots)
