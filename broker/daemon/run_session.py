"""A run's own socket. It serves what an agent may do in its own run, and records every other request as denied."""

from collections.abc import Sequence
from typing import NamedTuple

from broker.daemon import history, notes
from broker.daemon.connection import Connection
from broker.daemon.delegating import Delegator
from broker.daemon.lane import Lane
from broker.daemon.session import Session
from broker.keeper.commit import Submission
from broker.keeper.home import Home
from broker.protocol.framing import VERSION
from broker.protocol.mandating import Delegate, Settle
from broker.protocol.operations import Link, Remove, Rename, Write, paths_of
from broker.protocol.replies import Done, Result, Summary, Welcome
from broker.protocol.requests import Hello, Submit
from broker.seam import MountedView
from isolation.processes import lineage
from journal.errors import Denied, ObserverError


class Part(NamedTuple):
    """One workspace of a run."""

    lane: Lane
    summary: Summary
    view: MountedView | None


class RunSession(Session):
    """`init` is the first process of the run's sandbox, from which all the others descend."""

    def __init__(
        self, connection: Connection, home: Home, parts: Sequence[Part], init: int, delegator: Delegator
    ) -> None:
        super().__init__(connection, home)
        self._parts, self._delegator = parts, delegator
        self._is_inside = any(pid == init for pid, _ in lineage(self.peer.pid)) and connection.peer_is_alive()
        self.handlers = {Hello: self._hello, Submit: self._submit}
        if self._is_inside:
            noting = notes.on_a_runs_socket(connection, [part[:2] for part in parts])
            looking_back = history.on_a_runs_socket(connection, parts)
            self.handlers = {**self.handlers, **noting, **looking_back, Delegate: self._delegate, Settle: self._settle}

    async def _hello(self, _: Hello) -> Welcome:
        first, *others = (part.summary for part in self._parts)
        return Welcome(VERSION, first.workspace, first.id, {other.workspace: other.id for other in others})

    async def _settle(self, _: Settle) -> Done:
        for part in self._parts:
            if part.view:
                await self.connection.allowance.in_thread(part.view.settle, self.peer, [], {})
        return Done()

    async def _delegate(self, request: Delegate) -> object:
        # The delegate must find what its parent has written.
        await self._settle(Settle())
        return await self._delegator.delegate(request, self.peer)

    async def _submit(self, request: Submit) -> Result:
        lane, interval, view = next(
            (p for p in self._parts if p.summary.workspace == request.workspace), self._parts[0]
        )
        rejection = None
        if not self._is_inside:
            rejection = Denied("peer", "the process that connected is not, or no longer, in this run's sandbox")
        elif not interval.id.startswith(request.interval) or request.workspace not in (None, interval.workspace):
            rejection = Denied("not-permitted", "a run's socket writes only in the run's own interval")
        # The request comes after what the agent has done in the view, and the view shows it once it is answered.
        in_thread, operations = self.connection.allowance.in_thread, request.operations
        replaced = [
            path for each in operations if isinstance(each, Write | Rename | Remove | Link) for path in paths_of(each)
        ]
        basis = await in_thread(view.settle, self.peer, replaced, {}) if view else None
        result = await self.submit(request, lane, interval.id, interval.authority.policy, rejection, basis)
        if view:
            digests, written = iter(result.sha256), dict[str, str | None]()
            for operation in operations:
                if isinstance(operation, Write | Rename | Remove | Link):
                    written |= dict.fromkeys(
                        paths_of(operation), next(digests) if isinstance(operation, Write) else None
                    )
            await in_thread(view.settle, self.peer, [], written)
        return result

    async def rejected(self, denial: Denied, *, dropped: bool = False) -> ObserverError:
        lane, interval, _ = self._parts[0]
        try:
            await lane.submit(Submission(interval.id, self.peer, rejection=denial, dropped=dropped))
        except ObserverError as recorded:
            return recorded
        raise AssertionError("a rejected request is never accepted")
