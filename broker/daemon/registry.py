"""Which workspaces are loaded, who may use them, and which chain an interval belongs to."""

import os
import stat
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal

import structlog
import trio

from broker.daemon.lane import Lane
from broker.keeper.home import Home
from broker.keeper.opening import Opening
from broker.keeper.workspace import Workspace
from broker.protocol.replies import Progress, Summary
from broker.worker.local import LocalWorker
from journal.errors import Busy, ObserverError, Refused, WrongCall
from journal.intervals import Commitment
from journal.paths import below, path_fault, spell, unspell
from journal.records import Peer
from journal.storage.logstore import Logged, Place

_UNLOAD_AFTER_SECONDS = 60
_QUIET_SECONDS, _REPORT_SECONDS = 1, 0.1

Report = Callable[[Progress], Awaitable[None]]

log = structlog.get_logger()


class Registry:
    def __init__(self, home: Home, guarded: Mapping[str, frozenset[int]], nursery: trio.Nursery) -> None:
        self.home = home
        self._guarded = guarded
        self._nursery = nursery
        self._lanes: dict[str, Lane] = {}
        self._closing: dict[str, trio.Event] = {}
        # The chains on which an interval is being opened right now.
        self._opening: list[str] = []

    @property
    def open_intervals(self) -> int:
        return sum(len(lane.workspace.open_intervals) for lane in self._lanes.values())

    async def lane(self, chain: str) -> Lane:
        while closed := self._closing.get(chain):
            await closed.wait()
        if chain not in self._lanes:
            worker = LocalWorker(chain)
            self._lanes[chain] = Lane(Workspace(chain, self.home, worker), worker)
            self._nursery.start_soon(self._keep, chain)
        self._lanes[chain].last_used = trio.current_time()
        return self._lanes[chain]

    async def _keep(self, chain: str) -> None:
        lane = self._lanes[chain]
        try:
            await lane.follow_watch(_UNLOAD_AFTER_SECONDS)
        finally:
            del self._lanes[chain]
            self._closing[chain] = trio.Event()
            try:
                await lane.call(lane.workspace.close)
            except ObserverError as error:
                log.error("workspace_not_closed", workspace=chain, error=str(error))
            self._closing.pop(chain).set()

    async def recover(self) -> None:
        """Load each workspace that has an unsealed interval. One that is damaged does not hold up the others."""
        for chain in {logged.chain for logged in self.home.log.unsealed()}:
            lane = await self.lane(chain)
            try:
                await lane.call(lane.workspace.load)
            except ObserverError as error:
                log.error("workspace_not_recovered", workspace=chain, error=str(error))

    def authorize(self, peer: Peer, workspace: str) -> None:
        """The broker acts with its own rights, so it serves another user only where it was told to."""
        if path_fault(workspace[1:]):
            raise WrongCall(f"'{workspace}' cannot be a workspace: give the real, absolute path of a folder below /")
        if peer.uid != self.home.uid and peer.uid not in self._guarded.get(self._guard_of(workspace) or "", ()):
            raise Refused(f"uid {peer.uid} may not use {workspace} through this broker; see `broker serve --guard`")

    def _guard_of(self, workspace: str) -> str | None:
        return next((folder for folder in self._guarded if below(folder, workspace) is not None), None)

    def ownership(self, workspace: str) -> Literal["personal", "guarded"]:
        if folder := self._guard_of(workspace):
            status = os.stat(unspell(folder))
            if status.st_uid == self.home.uid and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return "guarded"
        return "personal"

    async def open(self, opening: Opening, report: Report | None = None) -> tuple[Lane, Summary]:
        workspace, state = opening.request.workspace, spell(bytes(self.home.path))
        if below(workspace, state) is not None or below(state, workspace) is not None:
            raise Refused(f"the broker's state folder {state} overlaps the workspace {workspace}: set OBSERVER_HOME")
        active = {*self._opening, *(path for path, lane in self._lanes.items() if lane.workspace.open_intervals)}
        enclosing = next((path for path in active if below(path, workspace) is not None), None)
        chain = self._guard_of(workspace) or enclosing or workspace
        if inner := next((path for path in active if below(chain, path)), None):
            raise Busy(f"{inner} lies inside {chain} and has an open interval of its own: seal that one first")
        self._opening.append(chain)
        try:
            lane = await self.lane(chain)
            outcome: Summary | Exception
            async with trio.open_nursery() as nursery:
                if report:
                    nursery.start_soon(_report_progress, lane, report)
                try:
                    outcome = await lane.call(lane.workspace.open, opening)
                except Exception as error:
                    # Raised in here, it would leave the nursery as a group.
                    outcome = error
                nursery.cancel_scope.cancel()
            if isinstance(outcome, Exception):
                raise outcome
            return lane, outcome
        finally:
            self._opening.remove(chain)

    def find_open(self, peer: Peer, workspace: str, selector: str) -> tuple[Lane, Commitment] | None:
        """The peer's latest open interval on `workspace` that `selector` begins."""
        found = [
            (lane, commitment)
            for lane in self._lanes.values()
            for interval, commitment in lane.workspace.open_intervals.items()
            if interval.startswith(selector)
            and commitment.actor == f"client:{peer.uid}"
            and commitment.authority.workspace == workspace
        ]
        if selector and len(found) > 1:
            raise WrongCall(f"'{selector}' begins the ids of several intervals: give more of it")
        return max(found, key=lambda pair: pair[1].time, default=None)

    def find(self, peer: Peer, workspace: str, selector: str) -> Logged:
        """Any interval. An id is found from any folder."""
        if not selector:
            self.authorize(peer, workspace)
            found = self.home.log.commitments_in(Place(workspace), 1)
            if not found:
                raise Refused(f"{workspace} has no interval yet: `observer run` or `observer open` makes one")
        else:
            found = self.home.log.commitments(selector.lower(), 2)
            if len(found) != 1:
                count = "several intervals: give more of it" if found else "no interval: `observer log` lists them"
                raise WrongCall(f"'{selector}' begins the id of {count}")
        if peer.uid != self.home.uid and peer.uid not in self._guarded.get(found[0].chain, ()):
            raise Refused(f"uid {peer.uid} may not read that interval")
        return found[0]


async def _report_progress(lane: Lane, report: Report) -> None:
    progress = lane.worker.hashed()
    files, size = progress.files, progress.bytes
    await trio.sleep(_QUIET_SECONDS)
    while True:
        if progress.files > files:
            await report(Progress(progress.files - files, progress.bytes - size))
        await trio.sleep(_REPORT_SECONDS)
