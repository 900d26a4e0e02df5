"""A workspace's tree at one moment. The broker, the exporter and the verifier all change it with `apply`."""

from collections.abc import Callable, Iterator, Mapping

from journal.entries import Change, Entry, is_folder, op_between
from journal.errors import BadEvidence
from journal.paths import below, join
from journal.tree.nodes import (
    EMPTY,
    Branch,
    Bucket,
    Node,
    Slot,
    Trail,
    build,
    find,
    items,
    key_of,
    lined,
    put,
    replaced,
)

EMPTY_ROOT = EMPTY.digest.hex()

# A folder, the trail to its slot, and its own map.
_Way = tuple[str, Trail, Node]


class Source:
    """Where a tree gets the nodes that it does not hold yet."""

    def __init__(self, fetch: Callable[[bytes], Node]) -> None:
        self._fetch = fetch

    def load(self, digest: bytes) -> Node:
        return EMPTY if digest == EMPTY.digest else self._fetch(digest)

    def slot(self, folder: Node, name: str, trail: Trail) -> Slot | None:
        slot = find(folder, key_of(name), self.load, trail)
        if slot and slot.entry is None:
            raise BadEvidence(f"the entry '{name}' is needed, but only its hash is given")
        return slot

    def inside(self, slot: Slot) -> Node:
        if slot.node is None:
            slot.node = self.load(slot.children)
        return slot.node


class Tree:
    """Immutable: a change gives a new tree, so an abandoned plan needs no undoing."""

    __slots__ = ("_source", "_top", "_way")

    def __init__(self, source: Source, top: Node, way: _Way | None = None) -> None:
        self._source = source
        self._top = top
        self._way: _Way = way or ("", [], top)

    @classmethod
    def at(cls, root: str, source: Source) -> "Tree":
        return cls(source, source.load(bytes.fromhex(root)))

    @property
    def root(self) -> str:
        return self._top.digest.hex()

    def root_of(self, folder: str) -> str:
        return self._map(folder).digest.hex()

    def differences(self, other: "Tree", folder: str) -> Iterator[str]:
        """The paths below `folder` at which the two hold different entries. Equal folders are not entered."""
        pending = [folder]
        while pending:
            if self.root_of(parent := pending.pop()) != other.root_of(parent):
                ours, theirs = self.listing(parent), other.listing(parent)
                for name in sorted(ours.keys() | theirs):
                    if ours.get(name) != theirs.get(name):
                        yield join(parent, name)
                    if is_folder(ours.get(name)) or is_folder(theirs.get(name)):
                        pending.append(join(parent, name))

    def entry(self, path: str) -> Entry | None:
        slot = self._slot(path)
        return slot.entry if slot else None

    def listing(self, folder: str) -> dict[str, Entry]:
        return {slot.name: slot.entry for _, slot in items(self._map(folder), self._source.load) if slot.entry}

    def is_empty(self, folder: str) -> bool:
        return self._map(folder) is EMPTY

    def walk(self, folder: str) -> Iterator[tuple[str, Entry]]:
        """All that is below `folder`, each folder before its contents."""
        pending = [folder]
        while pending:
            parent = pending.pop()
            for name, entry in sorted(self.listing(parent).items()):
                yield (path := join(parent, name)), entry
                if entry.type == "folder":
                    pending.append(path)

    def apply(self, change: Change) -> "Tree":
        """The tree after `change`, which must fit this one exactly."""
        tree, moved = self, None
        if change.op == "rename":
            moved = self._slot(change.path)
            if not moved or moved.entry != change.after or not change.to or below(change.path, change.to) is not None:
                raise BadEvidence(f"the rename of '{change.path}' does not fit the tree")
            tree = self._without(change.path)
        elif change.to or not _op_fits(change):
            raise BadEvidence(f"the change to '{change.path}' is not a {change.op}")
        path = change.to or change.path
        folder, _, name = path.rpartition("/")
        way, source = tree._way_into(folder, path), self._source
        inner: Trail = []
        old = source.slot(way[2], name, inner)
        if (old.entry if old else None) != change.before:
            raise BadEvidence(f"'{path}' did not hold what the {change.op} says it held")
        if old and old.children and old.children != EMPTY.digest and change.op not in ("chmod", "touch"):
            raise BadEvidence(f"the {change.op} would drop the contents of the folder '{path}'")
        new = _slot_for(name, change.after, moved or old)
        if not old or not new:
            return tree._with_map(way, put(way[2], key_of(name), new, source.load))
        # No node changes its shape.
        trail, depth = replaced(way[1] + inner, new), len(way[1])
        return Tree(source, trail[0][0], (folder, trail[:depth], trail[depth][0]))

    def merge(self, folder: str, entries: Mapping[str, Entry | None]) -> "Tree":
        """Set or remove many names of one folder at once. A folder that stays one keeps its contents."""
        source, node = self._source, self._map(folder)
        if node is EMPTY:
            node = build([lined(slot) for name, entry in entries.items() if (slot := _slot_for(name, entry))])
        else:
            for name, entry in entries.items():
                node = put(node, key_of(name), _slot_for(name, entry, source.slot(node, name, [])), source.load)
        return self._with_map(self._way_into(folder, folder), node)

    def nodes(self, is_known: Callable[[bytes], bool]) -> Iterator[Node]:
        """The nodes in memory, without those that are known and whatever lies below them."""
        pending: list[Node | None] = [self._top]
        while pending:
            node = pending.pop()
            if node is not None and node is not EMPTY and not is_known(node.digest):
                yield node
                pending += node.nodes if isinstance(node, Branch) else [slot.node for slot in node.slots]

    def _way_to(self, folder: str) -> _Way | None:
        """Changes come in runs within one folder, and deciding one asks about it several times."""
        if self._way[0] == folder:
            return self._way
        source, node = self._source, self._top
        trail: Trail = []
        for name in folder.split("/") if folder else ():
            slot = source.slot(node, name, trail)
            if not slot or not slot.children:
                return None
            node = source.inside(slot)
        self._way = folder, trail, node
        return self._way

    def _slot(self, path: str) -> Slot | None:
        known, trail, _ = self._way
        if path == known:
            return _end_of(trail) if trail else None
        folder, _, name = path.rpartition("/")
        way = self._way_to(folder)
        return self._source.slot(way[2], name, []) if way else None

    def _map(self, folder: str) -> Node:
        way = self._way_to(folder)
        return way[2] if way else EMPTY

    def _way_into(self, folder: str, path: str) -> _Way:
        way = self._way if self._way[0] == folder else self._way_to(folder)
        if way is None:
            raise BadEvidence(f"'{path}' does not lie in a folder")
        return way

    def _without(self, path: str) -> "Tree":
        folder, _, name = path.rpartition("/")
        way = self._way_into(folder, path)
        return self._with_map(way, put(way[2], key_of(name), None, self._source.load))

    def _with_map(self, way: _Way, node: Node) -> "Tree":
        folder, trail, _ = way
        if not trail:
            return Tree(self._source, node)
        old = _end_of(trail)
        trail = replaced(trail, Slot(old.name, old.entry, node.digest, node))
        return Tree(self._source, trail[0][0], (folder, trail, node))


def _end_of(trail: Trail) -> Slot:
    bucket, index = trail[-1]
    assert isinstance(bucket, Bucket)
    return bucket.slots[index]


def _op_fits(change: Change) -> bool:
    if change.op == "touch":
        return change.after is not None and change.before == change.after
    op = op_between(change.before, change.after)
    if op == "chmod":
        return change.op == "chmod" or change.op == op_between(None, change.after) != "mkdir"
    return change.op == op and (change.before or change.after) is not None


def _slot_for(name: str, entry: Entry | None, contents_of: Slot | None = None) -> Slot | None:
    if entry is None:
        return None
    if entry.type != "folder":
        return Slot(name, entry)
    if contents_of and contents_of.children:
        return Slot(name, entry, contents_of.children, contents_of.node)
    return Slot(name, entry, EMPTY.digest, EMPTY)
