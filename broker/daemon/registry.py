"""Which workspaces are loaded, and which chain an interval belongs to."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator

import structlog
import trio

from broker.daemon.access import Access
from broker.daemon.allowance import MAX_LOADED_WORKSPACES, MAX_OPEN_INTERVALS, Allowances
from broker.daemon.lane import Lane
from broker.daemon.threads import in_own_thread
from broker.daemon.tidying import Tidier
from broker.daemon.witnesses import Witnesses
from broker.keeper.home import Home
from broker.keeper.opening import Opening, covering
from broker.keeper.workspace import Workspace
from broker.protocol.replies import Progress, Summary
from journal.canonical import SHORT_ID
from journal.errors import Busy, ObserverError, Refused, WrongCall
from journal.intervals import Commitment
from journal.paths import below, spell
from journal.records import Peer
from journal.storage.catalogue import Logged, Place

_UNLOAD_AFTER_SECONDS = 60
_QUIET_SECONDS, _REPORT_SECONDS = 1, 0.1

Report = Callable[[Progress], Awaitable[None]]

log = structlog.get_logger()


class Registry:
    def __init__(self, home: Home, access: Access, witnesses: Witnesses, nursery: trio.Nursery) -> None:
        self.home, self.access, self.witnesses = home, access, witnesses
        self.allowances = Allowances()
        self._nursery = nursery
        self._lanes: dict[Place, Lane] = {}
        self.tidiers: dict[Lane, Tidier] = {}
        self._closing: dict[Place, trio.Event] = {}
        self._recovered: dict[int | None, trio.Event] = {}
        # The chains on which an interval is being opened right now, and for whom.
        self._opening: list[tuple[Place, int]] = []

    def open_intervals(self) -> Iterator[tuple[Lane, Commitment]]:
        return ((lane, each) for lane in self._lanes.values() for each in lane.workspace.open_intervals.values())

    def troubled(self) -> dict[Place, str]:
        return {place: problem for place, lane in self._lanes.items() if (problem := lane.workspace.lapses.problem)}

    async def lane(self, chain: Place) -> Lane:
        while chain in self._closing:
            await self._closing[chain].wait()
        if chain not in self._lanes:
            self._make_way(chain.owner)
            worker = self.access.side(chain.owner).worker(chain.path)
            self._lanes[chain] = Lane(Workspace(chain.path, self.home, worker, chain.owner))
            self.tidiers[self._lanes[chain]] = Tidier(self._lanes[chain])
            self._nursery.start_soon(self._keep, chain, self._lanes[chain])
        self._lanes[chain].last_used = trio.current_time()
        return self._lanes[chain]

    def _make_way(self, owner: int | None) -> None:
        loaded = [(place, lane) for place, lane in self._lanes.items() if place.owner == owner]
        if len(loaded) >= MAX_LOADED_WORKSPACES:
            busy = {place for place, _ in self._opening}
            idle = [(place, lane) for place, lane in loaded if lane.is_idle and place not in busy]
            if not idle:
                raise Busy(f"one user can have {MAX_LOADED_WORKSPACES} workspaces in use at a time: seal some")
            self._unload(*min(idle, key=lambda pair: pair[1].last_used))

    def _unload(self, chain: Place, lane: Lane) -> None:
        if self._lanes.get(chain) is lane:
            del self._lanes[chain]
            self._closing[chain] = trio.Event()
            lane.following.cancel()

    async def _keep(self, chain: Place, lane: Lane) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.tidiers[lane].run)
                await lane.follow_watch(_UNLOAD_AFTER_SECONDS)
                nursery.cancel_scope.cancel()
        finally:
            del self.tidiers[lane]
            self._unload(chain, lane)
            try:
                await lane.call(lane.workspace.close)
            except ObserverError as error:
                log.error("workspace_not_closed", workspace=chain.path, error=str(error))
            self._closing.pop(chain).set()

    def start_recovery(self) -> None:
        """Load each workspace that has an unsealed interval. One user's never holds up another's."""
        chains = defaultdict(set)
        for logged in self.home.log.catalogue.unsealed():
            chains[logged.owner].add(logged.place)
        for owner, places in chains.items():
            self._recovered[owner] = trio.Event()
            self._nursery.start_soon(self._recover, places, self._recovered[owner])

    async def _recover(self, chains: set[Place], done: trio.Event) -> None:
        for chain in chains:
            try:
                lane = await self.lane(chain)
                await lane.call(lane.workspace.load)
            except ObserverError as error:
                log.error("workspace_not_recovered", workspace=chain.path, owner=chain.owner, error=str(error))
        done.set()

    async def recovered(self, *owners: int | None) -> None:
        for owner in owners:
            if owner in self._recovered:
                await self._recovered[owner].wait()

    def _chain_for(self, place: Place) -> Place:
        active = {chain for chain, _ in self._opening} | {lane.workspace.place for lane, _ in self.open_intervals()}
        own = [chain.path for chain in active if chain.owner == place.owner]
        enclosing = next((path for path in own if below(path, place.path) is not None), None)
        return place._replace(path=self.access.guard_of(place.path) or enclosing or place.path)

    def _check_free(self, chain: Place, uid: int) -> None:
        holders = [*self._opening, *((lane.workspace.place, each.opener.uid) for lane, each in self.open_intervals())]
        for other, _ in holders:
            if other.owner == chain.owner and below(chain.path, other.path):
                raise Busy(
                    f"{other.path} lies inside {chain.path} and has an open interval of its own: seal that one first"
                )
            if chain.owner not in (other.owner, None) and other.path == chain.path:
                ids = (each.interval for lane, each in self.open_intervals() if lane.workspace.place == other)
                fix = f"they, or root, can end it with `observer seal {next(ids, 'ID')[:SHORT_ID]}`"
                raise Busy(f"another user has an open interval on {chain.path}: {fix}")
        if sum(holder == uid for _, holder in holders) >= MAX_OPEN_INTERVALS:
            raise Busy(f"one user can have {MAX_OPEN_INTERVALS} intervals open at a time: seal some")

    async def open(
        self, opening: Opening, report: Report | None = None, chain: Place | None = None
    ) -> tuple[Lane, Summary]:
        """With `chain`, on that one or not at all."""
        workspace, state, uid = opening.request.workspace, spell(bytes(self.home.path)), opening.peer.uid
        place = self.access.place_of(opening.peer, workspace)
        if below(workspace, state) is not None or below(state, workspace) is not None:
            raise Refused(f"the broker's state folder {state} overlaps the workspace {workspace}: set OBSERVER_HOME")
        if opening.request.policy.witnessed:
            self.witnesses.require_some()
        top = place._replace(path=self.access.guard_of(workspace) or workspace)
        opening = opening._replace(ownership=await self.allowances[uid].in_thread(self.access.ownership, top))
        # Only an undo names its chain, and it needs the old contents.
        may_collect = chain is None
        if granted := {signed.grant.workspace for signed in covering(opening.request.grants, workspace)}:
            if len(granted) > 1:
                raise WrongCall(
                    f"the grants for {workspace} must all be for one folder, not {' and '.join(sorted(granted))}"
                )
            # A grant's account is kept in one chain.
            chain = self.access.place_of(opening.peer, granted.pop())
            if below(chain.path, state) is not None:
                raise Refused(f"the broker's state folder {state} lies in {chain.path}: set OBSERVER_HOME")
        if chain and (holder := self._chain_for(chain)) != chain:
            raise Busy(f"{holder.path} has an open interval and encloses {workspace}: seal that one first")
        chain = chain or self._chain_for(place)
        self._check_free(chain, uid)
        self._opening.append((chain, uid))
        try:
            lane = await self.lane(chain)
            if may_collect:
                await self.tidiers[lane].make_room()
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
            try:
                await self.require_witnessing(lane.workspace.open_intervals[outcome.id])
            except BaseException:
                await lane.call(lane.workspace.seal, outcome.id, "its commitment was not cosigned in time")
                raise
            return lane, outcome
        finally:
            self._opening.remove((chain, uid))

    async def require_witnessing(self, commitment: Commitment) -> None:
        """Returns once the interval may take changes."""
        if commitment.authority.policy.witnessed:
            leaf = self.home.log.catalogue.number_of("commitment", commitment.interval)
            assert leaf is not None
            await self.witnesses.require(leaf)

    def find_open(self, peer: Peer, workspace: str, selector: str) -> tuple[Lane, Commitment] | None:
        """The peer's latest open interval on `workspace` that `selector` begins."""
        actor = f"client:{peer.uid}"
        found = [
            (lane, commitment)
            for lane, commitment in self.open_intervals()
            if commitment.actor == actor
            and commitment.authority.workspace == workspace
            and commitment.interval.startswith(selector)
        ]
        if selector and len(found) > 1:
            raise WrongCall(f"'{selector}' begins the ids of several intervals: give more of it")
        return max(found, key=lambda pair: pair[1].time, default=None)

    def visible_to(self, peer: Peer) -> Callable[[Logged], bool]:
        return lambda logged: self.access.may_read(peer, logged.place)

    def find(self, peer: Peer, workspace: str, selector: str) -> Logged:
        """It blocks. An id is found from any folder, and one that the peer may not read is as good as none."""
        is_visible = self.visible_to(peer)
        if not selector:
            # A delegate is a part of its parent's run.
            place = self.access.place_of(peer, workspace)
            found = self.home.log.catalogue.commitments_in(
                place, 1, lambda logged: not logged.parent and is_visible(logged)
            )
            if not found:
                raise Refused(f"{workspace} has no interval yet: `observer run` or `observer open` makes one")
        else:
            found = self.home.log.catalogue.commitments(selector.lower(), 2, is_visible)
            if len(found) != 1:
                count = "several intervals: give more of it" if found else "no interval: `observer log` lists them"
                raise WrongCall(f"'{selector}' begins the id of {count}")
        return found[0]


async def _report_progress(lane: Lane, report: Report) -> None:
    await trio.sleep(_QUIET_SECONDS)
    while True:
        progress = await in_own_thread(lane.workspace.worker.hashed)
        if progress.files:
            await report(progress)
        await trio.sleep(_REPORT_SECONDS)
