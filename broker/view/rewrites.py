"""Files that are rewritten within one second, to the same size. Git's stat data cannot tell such versions apart.

Git marks their entries as doubtful when it next writes its index, unless their stat data differ already. For a git
outside the run they do, since the real file is a new inode. The run's own git would then miss the change for good.
"""

import time

from broker.view.kernel import Kernel
from broker.view.node import Node

_SECOND = 1_000_000_000


class Rewrites:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        # For each file, a second and the sizes of its earlier versions in it.
        self._earlier: dict[Node, tuple[int, set[int]]] = {}

    def note(self, node: Node, now: int) -> None:
        """A new version begins."""
        if node.sha256 and node.ctime // _SECOND == (second := now // _SECOND):
            if self._earlier.get(node, (0,))[0] != second:
                self._earlier[node] = second, set()
            self._earlier[node][1].add(node.size)

    def patience(self) -> float | None:
        ends = [(second + 1) * _SECOND for node, (second, _) in self._earlier.items() if not node.handles]
        return max(0, min(ends) - time.time_ns()) / _SECOND if ends else None

    def tell_apart(self) -> None:
        """Move their change times once the second is over. Not under a reader: `tar` would take it for a write."""
        now = time.time_ns()
        for node, (second, sizes) in list(self._earlier.items()):
            if second < now // _SECOND and not node.handles:
                del self._earlier[node]
                if node.size in sizes and node.ctime // _SECOND == second:
                    node.ctime = now
                    self._kernel.drop_attributes(node.id)
