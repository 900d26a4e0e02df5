"""The part of a before-tree that some changes touch: made by the exporter, replayed on by the verifier."""

from collections.abc import Callable, Iterable

from journal.entries import Change
from journal.errors import BadEvidence
from journal.tree.nodes import Bucket, Node, Slot, StoredNode, Trail, restore, store
from journal.tree.tree import Source, Tree


class _Tracer(Source):
    """Notes which nodes a replay loads, and which of their slots it never looks at."""

    def __init__(self, fetch: Callable[[bytes], Node]) -> None:
        super().__init__(self._fetch_once)
        self._origin = fetch
        self.loaded: dict[bytes, Node] = {}
        self.untouched: set[Slot | None] = set()

    def _fetch_once(self, digest: bytes) -> Node:
        if digest not in self.loaded:
            node = self.loaded[digest] = self._origin(digest)
            if isinstance(node, Bucket):
                self.untouched.update(node.slots)
        return self.loaded[digest]

    def slot(self, folder: Node, name: str, trail: Trail) -> Slot | None:
        slot = super().slot(folder, name, trail)
        self.untouched.discard(slot)
        return slot


def make_excerpt(root: str, changes: Iterable[Change], fetch: Callable[[bytes], Node]) -> list[StoredNode]:
    tracer = _Tracer(fetch)
    tree = Tree.at(root, tracer)
    for change in changes:
        tree = tree.apply(change)
    return [store(node, show=lambda slot: slot not in tracer.untouched) for node in tracer.loaded.values()]


class Excerpt(Source):
    """Nodes are filed under the digest that they really have, so a forged one is never found."""

    def __init__(self, stored: Iterable[StoredNode]) -> None:
        super().__init__(self._find)
        self._nodes = {node.digest: node for node in map(restore, stored)}
        self.used: set[bytes] = set()

    def _find(self, digest: bytes) -> Node:
        if digest not in self._nodes:
            raise BadEvidence(f"the before-tree lacks the node {digest.hex()}")
        self.used.add(digest)
        return self._nodes[digest]
