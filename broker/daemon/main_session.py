"""The broker's own socket, which launchers, unconfined clients and the command line use."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
import trio

from broker.daemon import notes
from broker.daemon.connection import Connection
from broker.daemon.delegating import Tickets
from broker.daemon.grants import Grants
from broker.daemon.reading_session import summary_of
from broker.daemon.registry import Registry
from broker.daemon.review_session import ReviewSession
from broker.daemon.runs import Run
from broker.keeper.opening import Opening
from broker.protocol import requests
from broker.protocol.collecting import Collect, Collected
from broker.protocol.framing import VERSION
from broker.protocol.mandating import Redeem
from broker.protocol.replies import BrokerStatus, Done, Result, Summary, Welcome
from journal.errors import ObserverError, Refused, WrongCall
from journal.log.heads import Trust
from journal.records import Peer

log = structlog.get_logger()


@dataclass
class Daemon:
    """What sessions need of the process that serves them."""

    registry: Registry
    # The state folder and the socket, which no sandbox may see.
    private_paths: Sequence[str]
    status: Callable[[Peer], BrokerStatus]
    stopping: trio.Event
    tickets: Tickets = field(default_factory=Tickets)


class MainSession(ReviewSession):
    def __init__(self, connection: Connection, daemon: Daemon) -> None:
        super().__init__(connection, daemon.registry, daemon.stopping)
        self._daemon = daemon
        # The runs that this connection launched. They end with it.
        self._runs: dict[str, Run] = {}
        self._next_run = self._new_run()
        self._grants = Grants(self.peer, daemon.registry)
        self.handlers = {
            **self.handlers,
            **self._grants.handlers,
            Redeem: self._redeem,
            **notes.on_the_main_socket(connection, daemon.registry),
            requests.Hello: self._hello,
            requests.Mount: self._mount,
            requests.Open: self._open,
            requests.Submit: self._submit,
            requests.Seal: self._seal,
            requests.Status: self._status,
            requests.Stop: self._stop,
            requests.Retire: self._retire,
            requests.Rotate: self._rotate,
            Collect: self._collect,
        }

    async def serve(self) -> None:
        async with trio.open_nursery() as self._nursery:
            try:
                await self._registry.recovered(None, self.peer.uid)
                await super().serve()
            finally:
                why = "the broker was stopped" if self._daemon.stopping.is_set() else "its launcher went away"
                for run in (self._next_run, *self._runs.values()):
                    with suppress(ObserverError):
                        await run.end(lost=f"the run did not reach its end: {why}")

    def _new_run(self) -> Run:
        return Run(self.connection, self._registry, self._daemon.private_paths, self._daemon.tickets)

    async def _hello(self, _: requests.Hello) -> Welcome:
        return Welcome(VERSION)

    async def _mount(self, request: requests.Mount) -> Done:
        self.connection.holds_a_run = True
        await self._next_run.mount(request, self.connection.descriptors)
        return Done()

    async def _redeem(self, request: Redeem) -> requests.Open:
        return self._daemon.tickets.look_up(request.ticket, self.peer).request

    async def _open(self, request: requests.Open) -> Summary:
        # A delegate's grants were looked at when its parent asked.
        if not request.ticket:
            await self._grants.admit(request)
        if request.launch:
            run, self._next_run, self.connection.holds_a_run = self._next_run, self._new_run(), True
            try:
                summary = await run.open(request, self.connection.descriptors, self._nursery)
            except BaseException:
                await run.end(lost="the run's set-up failed")
                raise
            self._runs[summary.id] = run
        elif request.shared or request.ticket:
            raise WrongCall("only a run has several workspaces, or a parent")
        else:
            _, summary = await self._registry.open(Opening(request, self.peer))
        log.info("interval_opened", interval=summary.id, workspace=summary.workspace, uid=self.peer.uid)
        return summary

    async def _submit(self, request: requests.Submit) -> Result:
        try:
            found = self._registry.find_open(self.peer, request.workspace or "", request.interval)
            if found is None:
                raise self._not_open(request.workspace or "", request.interval)
            if not self._access.may_read(self.peer, found[0].workspace.place):
                raise Refused(f"uid {self.peer.uid} may no longer use {request.workspace}: seal this interval")
            await self._registry.require_witnessing(found[1])
        except ObserverError:
            await self.skip_contents(request)
            raise
        lane, commitment = found
        return await self.submit(request, lane, commitment.interval, commitment.authority.policy)

    def _not_open(self, workspace: str, selector: str) -> Refused:
        which = f"interval {selector} is not an open interval of yours" if selector else "you have no open interval"
        return Refused(f"{which} on {workspace}: `observer open` opens one")

    async def _seal(self, request: requests.Seal) -> Summary:
        if run := self._runs.pop(request.interval, None):
            summary = await run.end()
            assert summary
        elif found := self._registry.find_open(self.peer, request.workspace, request.interval):
            lane, commitment = found
            summary = await lane.call(lane.workspace.seal, commitment.interval)
        else:
            # Naming a sealed interval is a retry, and gets the first answer.
            parts = await self._describe_run(request.workspace, request.interval)
            lane, summary = parts[0].lane, summary_of(parts)
            # A forgotten interval keeps other users out of its folder.
            if request.interval and not summary.confinement and self._access.is_operator(self.peer):
                summary = await lane.call(lane.workspace.seal, summary.id, "the broker's operator sealed it")
            if summary.status == "open" or not request.interval:
                raise self._not_open(request.workspace, request.interval)
        log.info("interval_sealed", interval=summary.id, status=summary.status)
        return summary

    async def _status(self, _: requests.Status) -> BrokerStatus:
        return self._daemon.status(self.peer)

    async def _stop(self, _: requests.Stop) -> BrokerStatus:
        self._access.require_operator(self.peer)
        self._daemon.stopping.set()
        return self._daemon.status(self.peer)

    async def _rotate(self, _: requests.Rotate) -> Trust:
        self._access.require_operator(self.peer)
        await self._in_thread(self.home.rotate_key)
        log.info("key_rotated", key=self.home.log.keys.signer.id)
        return await self._pins(None)

    async def _collect(self, request: Collect) -> Collected:
        chain = (await self._in_thread(self._registry.find, self.peer, request.workspace, "")).place
        # Those who may write to a guarded workspace may not erase what they wrote.
        if chain.owner != self.peer.uid:
            self._access.require_operator(self.peer)
        lane = await self._registry.lane(chain)
        return await self._registry.tidiers[lane].collect(request)

    async def _retire(self, request: requests.Retire) -> Done:
        chain = self._access.place_of(self.peer, request.workspace)
        if chain.owner is None:
            self._access.require_operator(self.peer)
        if not await self._in_thread(self.home.folder_of(chain).exists) and not self.home.log.catalogue.last_of_chain(
            chain
        ):
            raise Refused(f"{request.workspace} has no history, so there is nothing to retire")
        lane = await self._registry.lane(chain)
        await lane.call(lane.workspace.retire)
        log.warning("chain_retired", workspace=request.workspace, uid=self.peer.uid)
        return Done()
