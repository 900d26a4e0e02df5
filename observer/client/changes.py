"""The changes that a client can ask for, written once for the blocking client, the trio client and batches."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from broker.protocol.operations import Chmod, Link, Mkdir, Operation, Remove, Rename, Write
from broker.protocol.replies import Result
from broker.protocol.requests import Submit
from journal.errors import WrongCall
from observer.client.core import Call, Content
from observer.client.places import AnyPath, spelled, within

R = TypeVar("R")


class Changes(Generic[R]):
    """Paths are relative to the workspace. With an `id`, an identical retry returns the first result."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace

    def _ask(self, operations: Sequence[Operation], contents: Sequence[Content], request_id: str) -> R:
        raise NotImplementedError

    def write(
        self, path: AnyPath, content: Content, *, mode: int | None = None, expect: str | None = None, id: str = ""
    ) -> R:
        """Replace or create a file, and the folders above it. `expect` is its present SHA-256, or `ABSENT`."""
        if not isinstance(content, bytes | bytearray | memoryview) and not hasattr(content, "read"):
            raise WrongCall(f"content must be bytes or a binary file, not {type(content).__name__}")
        return self._ask([Write(within(self.workspace, path), mode, expect and expect.lower())], [content], id)

    def remove(self, path: AnyPath, *, recursive: bool = False, expect: str | None = None, id: str = "") -> R:
        return self._ask([Remove(within(self.workspace, path), recursive, expect and expect.lower())], (), id)

    def rename(self, path: AnyPath, to: AnyPath, *, replace: bool = True, expect: str | None = None, id: str = "") -> R:
        """`to` is the new name itself. It may replace a file or a link, never a folder. `expect` is about `to`."""
        paths = within(self.workspace, path), within(self.workspace, to)
        return self._ask([Rename(*paths, replace, expect and expect.lower())], (), id)

    def mkdir(self, path: AnyPath, *, mode: int | None = None, id: str = "") -> R:
        """Make a folder and those above it. One that exists is left as it is."""
        return self._ask([Mkdir(within(self.workspace, path), mode)], (), id)

    def link(self, path: AnyPath, target: AnyPath, *, id: str = "") -> R:
        """Make `path` a symbolic link to `target`."""
        return self._ask([Link(within(self.workspace, path), spelled(target))], (), id)

    def chmod(self, path: AnyPath, mode: int, *, id: str = "") -> R:
        return self._ask([Chmod(within(self.workspace, path), mode)], (), id)


class IntervalChanges(Changes[R]):
    """Changes that go to the broker, each as a request of its own."""

    def __init__(self, workspace: str, interval: str, perform: Callable[[Call[Result]], R]) -> None:
        super().__init__(workspace)
        self.id = interval
        self._perform = perform

    def _ask(self, operations: Sequence[Operation], contents: Sequence[Content], request_id: str) -> R:
        return self._perform(Call(Submit(tuple(operations), request_id, self.workspace, self.id), Result, contents))

    def batch(self) -> "Batch[R]":
        return Batch(self)


class Batch(Changes[None], Generic[R]):
    """Collects changes. `apply` makes them all, in order, or none."""

    def __init__(self, interval: IntervalChanges[R]) -> None:
        super().__init__(interval.workspace)
        self._interval = interval
        self._operations: list[Operation] = []
        self._contents: list[Content] = []

    def _ask(self, operations: Sequence[Operation], contents: Sequence[Content], request_id: str) -> None:
        if request_id:
            raise WrongCall("a batch has one id: give it to `apply`")
        self._operations += operations
        self._contents += contents

    def apply(self, *, id: str = "") -> R:
        return self._interval._ask(self._operations, self._contents, id)
