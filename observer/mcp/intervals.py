"""The interval that the tools write in: a run's, or one of the server's own."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from broker.protocol.history import AskHistory, Past, past_of
from broker.protocol.operations import Operation
from broker.protocol.replies import Result, Summary
from broker.protocol.requests import Open, Submit
from isolation.sandbox import SetUpFailed
from journal.errors import Denied, OutcomeUnknown, Refused, Unreachable
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call
from observer.mcp.folder import Folder
from observer.review import queries
from observer.runs.installation import own_code
from observer.runs.protection import with_protection
from observer.runs.provenance import Provenance
from observer.runs.repository import Repository

T = TypeVar("T")


def _twice(call: Callable[[], T]) -> T:
    """A server outlives brokers, and finds that its connection is dead only by using it."""
    try:
        return call()
    except Unreachable:
        return call()


class Interval(ABC):
    def __init__(self, client: Client, folder: Folder) -> None:
        self._client = client
        self.folder = folder

    @abstractmethod
    def _id(self) -> str: ...

    @abstractmethod
    def history(self, path: str, before: int | None, limit: int) -> Past: ...

    @abstractmethod
    def seal(self) -> Summary | None:
        """It can be repeated. None if there is nothing for this server to seal."""

    def submit(self, operations: Sequence[Operation], contents: Sequence[bytes]) -> Result:
        request = Submit(tuple(operations), f"mcp-{secrets.token_hex(12)}", self.folder.workspace, self._id())
        try:
            return self._client.perform(Call(request, Result, contents))
        except OutcomeUnknown:
            # Under the same id it has no second effect.
            try:
                return self._client.perform(Call(request, Result, contents))
            except Denied:
                raise
            except (OutcomeUnknown, Refused, Unreachable) as error:
                raise OutcomeUnknown(f"the change may have been made, so read before you go on: {error}") from None


class RunInterval(Interval):
    def __init__(self, client: Client, workspace: str, interval: str) -> None:
        # Only a run with a view has hidden paths, and the view hides them.
        super().__init__(client, Folder(workspace))
        self._interval = interval

    def _id(self) -> str:
        return self._interval

    def history(self, path: str, before: int | None, limit: int) -> Past:
        return _twice(lambda: self._client.perform(Call(AskHistory(path, self.folder.workspace, before, limit), Past)))

    def seal(self) -> None:
        """Its launcher does that."""


class OwnInterval(Interval):
    """It opens at the first change, since harnesses start servers that they never use. It never opens again: that
    would renew its limits, and undo the decision of whoever sealed it."""

    def __init__(self, client: Client, request: Open, top: str, home: str) -> None:
        super().__init__(client, Folder(request.workspace, request.policy.hide))
        self._request, self._top, self._home = request, top, home
        self._opened: Summary | None = None
        self._provenance: Provenance | None = None

    def _id(self) -> str:
        if not self._opened:
            request = self._protected()
            # Opening cannot be repeated, so it must not meet a dead connection.
            self._client.close()
            self._opened = self._client.perform(Call(request, Summary))
            if self._provenance:
                self._provenance.begin()
        return self._opened.id

    def _protected(self) -> Open:
        repository, code = Repository(self._top), list(own_code(self._home))
        try:
            policy, self._provenance = with_protection(self._request.policy, repository, code)
        except SetUpFailed:
            # Without bubblewrap git cannot be asked safely, so no version of a protected path counts as committed.
            repository.common = None
            policy, self._provenance = with_protection(self._request.policy, repository, code)
        return replace(self._request, policy=policy)

    def submit(self, operations: Sequence[Operation], contents: Sequence[bytes]) -> Result:
        try:
            return super().submit(operations, contents)
        except Refused as error:
            if isinstance(error, Denied) or not self._opened:
                raise
            shown = self._client.perform(calls.showing(self._top, self._opened.id, lambda _: None, reads=False))
            if shown.status == "open":
                raise
            raise Refused("this server's interval was sealed: ask the user to restart the server") from None

    def history(self, path: str, before: int | None, limit: int) -> Past:
        def ask() -> Past:
            if not self._opened and not self._client.log(self._top, limit=1):
                return Past([])
            steps = queries.versions(self._client, self.folder.workspace, path, before)
            return past_of(steps, limit, self.folder.hidden)

        return _twice(ask)

    def seal(self) -> Summary | None:
        if (opened := self._opened) and opened.status == "open":
            self._opened = _twice(lambda: self._client.perform(calls.sealing(opened.workspace, opened.id)))
            if self._provenance:
                self._provenance.end(may_have_committed=bool(self._opened.counts.attempted))
        return self._opened
