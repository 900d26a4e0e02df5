"""The intervals that belong together, on whichever chains: a run, its family, and a workspace's latest. It blocks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from broker.daemon.selecting import Readable
from broker.protocol.graph import Participant, Role
from journal.intervals import Commitment, Seal
from journal.storage.archive import commitment_in, seal_in
from journal.storage.catalogue import Catalogue, Logged, Place
from journal.storage.frames import Kind

_PAGE = 100


class Member(NamedTuple):
    logged: Logged
    commitment: Commitment
    seal: Seal | None
    window: range

    @property
    def agent(self) -> str:
        return self.commitment.whole_run[0]


class Company:
    """What the peer may not read, what a failed launch never opened and what was retired is passed over."""

    def __init__(
        self, catalogue: Catalogue, is_visible: Callable[[Logged], bool], chain: Callable[[Place], Readable]
    ) -> None:
        self._catalogue, self._is_visible = catalogue, is_visible
        # Each chain is read up to one end throughout.
        self.chain = cache(chain)
        self.has_chain = cache(self._has_chain)
        self._known: dict[str, Member | None] = {}

    def _has_chain(self, place: Place) -> bool:
        logged = self._catalogue.last_of_chain(place)
        return logged is not None and self._is_visible(logged)

    def members(self, intervals: Iterable[str]) -> list[Member]:
        wanted, by_chain = list(dict.fromkeys(intervals)), defaultdict(list)
        for interval in wanted:
            if interval not in self._known:
                self._known[interval] = None
                for logged in self._catalogue.commitments(interval, 1, self._is_visible):
                    by_chain[logged.place].append(logged)
        for place, found in by_chain.items():
            self._load(self.chain(place), found)
        return [member for interval in wanted if (member := self._known[interval])]

    def _load(self, chain: Readable, found: list[Logged]) -> None:
        with chain.steps() as steps:
            for logged in found:
                opened, sealed = (
                    steps.history.archive.signed(kind, logged.leaf.interval) for kind in (Kind.COMMITMENT, Kind.SEAL)
                )
                if opened:
                    commitment, seal = commitment_in(opened), seal_in(sealed) if sealed else None
                    window = range(commitment.chain.length, seal.chain.length if seal else chain.length)
                    self._known[logged.leaf.interval] = Member(logged, commitment, seal, window)

    def runs(self, intervals: Iterable[str]) -> dict[str, list[Member]]:
        """By agent, with the intervals of its other workspaces."""
        named = (each.commitment.whole_run for each in self.members(intervals))
        runs = defaultdict(list)
        for member in self.members(interval for run in named for interval in run):
            runs[member.agent].append(member)
        return runs

    def families(self, intervals: Iterable[str]) -> dict[str, list[Member]]:
        found: dict[str, list[Member]] = {}
        while new := {agent: run for agent, run in self.runs(intervals).items() if agent not in found}:
            found |= new
            intervals = [relative for run in new.values() for relative in self._relatives(run[0])]
        return found

    def _relatives(self, member: Member) -> Iterator[str]:
        """A delegate has its parent's workspaces, and opens while the parent is open."""
        commitment, logged = member.commitment, member.logged
        if commitment.authority.parent:
            yield commitment.authority.parent.interval
        if commitment.confinement:
            sealed = self._catalogue.number_of("seal", commitment.interval)
            meanwhile = self._catalogue.commitments_on(logged.place, logged.number + 1, sealed)
            for other in self.members(each.leaf.interval for each in meanwhile):
                if (parent := other.commitment.authority.parent) and parent.actor == commitment.actor:
                    yield other.commitment.interval

    def latest(self, workspace: Place, most: int | None, since: str | None) -> Iterator[str]:
        page, count = self._catalogue.commitments_in(workspace, _PAGE, self._is_visible), 0
        while page:
            for member in self.members(each.leaf.interval for each in page):
                if count == most or member.commitment.time < (since or ""):
                    return
                count += 1
                yield member.commitment.interval
            page = self._catalogue.commitments_before(workspace, page[-1].leaf.interval, _PAGE, self._is_visible)

    def length_when(self, chain: Place, leaf: int) -> int:
        """Of a chain that had no open interval when the log got this leaf."""
        following = self._catalogue.commitments_on(chain, leaf, None, 1)
        if not following:
            return self.chain(chain).length
        return next((member.window.start for member in self.members([following[0].leaf.interval])), 0)

    def participant(self, run: list[Member], role: Role, *, is_whole: bool) -> Participant:
        first, seals = run[0].commitment, [member.seal for member in run if member.seal]
        launch, parent = first.authority.launch, first.authority.parent
        places = (
            {"scratch": launch.scratch, "returned-state": launch.returns, "other-channels": launch.read}
            if launch
            else {}
        )
        is_open, is_complete = len(seals) < len(run), all(seal.status == "complete" for seal in seals)
        return Participant(
            run[0].agent,
            first.authority.name,
            first.actor,
            role,
            is_whole and len(run) >= len(first.run),
            "open" if is_open else "complete" if is_complete else "incomplete",
            first.time,
            None if is_open else max(seal.time for seal in seals),
            next((member.agent for member in self.members([parent.interval] if parent else [])), None),
            [member.logged.workspace for member in run],
            {member.logged.chain: member.window.start for member in run},
            {limit: places.get(limit, ()) for member in run for limit in member.commitment.limits_of_claim},
        )
