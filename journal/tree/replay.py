"""Redoing a window's changes on its before-tree, which proves each root."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from journal.entries import Change
from journal.errors import BadEvidence
from journal.tree.excerpt import Excerpt
from journal.tree.nodes import StoredNode
from journal.tree.tree import Tree


class Step(Protocol):
    """A record, as far as the tree goes."""

    @property
    def seq(self) -> int: ...

    @property
    def root(self) -> str: ...

    @property
    def changes(self) -> Sequence[Change]: ...


class Replaying(Protocol):
    """Either call may raise the `BadEvidence` of any step up to then."""

    def follow(self, step: Step, data: bytes) -> None:
        """`data` are the record's bytes."""

    def finish(self) -> tuple[str, int]:
        """The last root, and how many nodes of the before-tree were needed."""


class Replay:
    def __init__(self, before_root: str, nodes: Iterable[StoredNode]) -> None:
        self._excerpt = Excerpt(nodes)
        self._tree = Tree.at(before_root, self._excerpt)

    def follow(self, step: Step, data: bytes) -> None:
        tree = self._tree
        try:
            for change in step.changes:
                tree = tree.apply(change)
        except BadEvidence as error:
            raise BadEvidence(f"record {step.seq}: {error}") from None
        if tree.root != step.root:
            raise BadEvidence(f'record {step.seq}: the root should be "{tree.root}", but is "{step.root}"')
        self._tree = tree

    def finish(self) -> tuple[str, int]:
        return self._tree.root, len(self._excerpt.used)


def replaying_here(before_root: str, nodes: Iterable[StoredNode], _records: int) -> AbstractContextManager[Replaying]:
    return nullcontext(Replay(before_root, nodes))
