"""A run's own socket. It can write in one interval, and every other request on it is recorded as denied."""

from broker.daemon.connection import Connection
from broker.daemon.lane import Lane
from broker.daemon.session import Session
from broker.keeper.commit import Submission
from broker.keeper.home import Home
from broker.protocol.replies import Result, Summary, Welcome
from broker.protocol.requests import VERSION, Hello, Submit
from isolation.processes import lineage
from journal.errors import Denied, ObserverError


class RunSession(Session):
    """`init` is the first process of the run's sandbox, from which all the others descend."""

    def __init__(self, connection: Connection, home: Home, lane: Lane, interval: Summary, init: int) -> None:
        super().__init__(connection, home)
        self._lane = lane
        self._interval = interval
        self._is_inside = any(pid == init for pid, _ in lineage(self.peer.pid)) and connection.peer_is_alive()
        self.handlers = {Hello: self._hello, Submit: self._submit}

    async def _hello(self, _: Hello) -> Welcome:
        return Welcome(VERSION, self._interval.workspace, self._interval.id)

    async def _submit(self, request: Submit) -> Result:
        interval, rejection = self._interval, None
        if not self._is_inside:
            rejection = Denied("peer", "the process that connected is not, or no longer, in this run's sandbox")
        elif not interval.id.startswith(request.interval) or request.workspace not in (None, interval.workspace):
            rejection = Denied("not-permitted", "a run's socket writes only in the run's own interval")
        return await self.submit(request, self._lane, interval.id, interval.authority.policy, rejection)

    async def rejected(self, denial: Denied, *, dropped: bool = False) -> ObserverError:
        try:
            await self._lane.submit(Submission(self._interval.id, self.peer, rejection=denial, dropped=dropped))
        except ObserverError as recorded:
            return recorded
        raise AssertionError("a rejected request is never accepted")
