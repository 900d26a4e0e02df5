"""Which chains, records and paths a selection means."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

from broker.daemon.connection import Connection
from broker.daemon.lane import Lane
from broker.daemon.registry import Registry
from broker.keeper.looking_back.steps import Steps, Window
from broker.keeper.looking_back.undo_job import Part
from broker.protocol.review import Scope, Selected, Selection
from journal.canonical import SHORT_ID
from journal.errors import Refused, WrongCall
from journal.paths import join, path_fault
from journal.storage.archive import Archive
from journal.storage.catalogue import Logged, Place
from journal.storage.frames import Kind
from journal.storage.history import LAST, History


def check_paths(paths: Sequence[str]) -> None:
    if fault := next(filter(None, map(path_fault, paths)), None):
        raise WrongCall(f"a path is not in the workspace: {fault}")


class Readable(NamedTuple):
    """A chain, and how far its journal can be read."""

    lane: Lane
    end: int
    length: int
    root: str

    @classmethod
    async def of(cls, lane: Lane) -> "Readable":
        return cls(lane, *await lane.call(lane.workspace.readable))

    @contextmanager
    def steps(self) -> Iterator[Steps]:
        with closing(Archive.for_reading(self.lane.workspace.folder)) as archive:
            yield Steps(History(archive, self.end))

    def that_changed(self, paths: Sequence[str], intervals: Sequence[str], most: int | None) -> list[str]:
        """The first of these intervals that changed something at or below `paths` of their workspace."""
        with self.steps() as steps:

            def did(interval: str) -> bool:
                located = [join(steps.commitment(interval).prefix, path) for path in paths]
                return any(steps.selected([steps.window(interval)], located))

            held = (each for each in intervals if steps.history.archive.signed(Kind.COMMITMENT, each))
            return list(islice(filter(did, held), most))


class Selector:
    def __init__(self, connection: Connection, registry: Registry) -> None:
        self._peer, self._registry, self._in_thread = connection.peer, registry, connection.allowance.in_thread

    async def chain(self, place: Place) -> Readable:
        return await Readable.of(await self._registry.lane(place))

    async def readable(self, workspace: str, interval: str) -> tuple[Readable, Logged, str]:
        """With the interval, and its workspace's place in the chain's tree."""
        logged = await self._in_thread(self._registry.find, self._peer, workspace, interval)
        chain = await self.chain(logged.place)

        def prefix() -> str:
            with chain.steps() as steps:
                if not steps.history.archive.signed(Kind.COMMITMENT, logged.leaf.interval):
                    raise Refused(f"interval {logged.leaf.interval} belongs to a chain that was retired")
                return steps.commitment(logged.leaf.interval).prefix

        return chain, logged, await self._in_thread(prefix)

    async def resolve(self, selection: Selection) -> tuple[Selected, list[tuple[Readable, Part]]]:
        if sum((bool(selection.interval), selection.agent is not None, selection.after is not None)) > 1:
            raise WrongCall("give an interval, an agent or a record, and only one of them")
        check_paths(selection.paths)
        chain, logged, prefix = await self.readable(selection.workspace, selection.interval)
        if not selection.interval and logged.workspace != selection.workspace and (selection.agent or selection.after):
            # The latest interval was that of a folder inside, which had joined this chain.
            logged, prefix = Logged(logged.leaf, 0, selection.workspace, logged.chain, [], logged.owner), ""
        description, intervals = await self._in_thread(self._intervals, selection, chain, logged)
        paths = [join(prefix, path) for path in selection.paths]
        if selection.after is not None:
            windows = [Window(None, selection.after + 1, LAST)]
            parts = [(chain, Part(logged.workspace, logged.leaf.interval, prefix, windows, paths))]
        else:
            parts = await self._parts(logged.workspace, intervals, selection)
        return Selected([Scope(part.workspace, part.interval) for _, part in parts], description), parts

    def _intervals(self, selection: Selection, chain: Readable, logged: Logged) -> tuple[str, list[str]]:
        """A run brings those of its other workspaces and of its delegates along."""
        if selection.after is not None:
            if selection.after >= chain.length:
                raise WrongCall(f"there is no record {selection.after}: the last is {chain.length - 1}")
            return f"all after record {selection.after}", []
        with chain.steps() as steps:
            ids = [logged.leaf.interval]
            if selection.agent is not None:
                listed = self._registry.home.log.catalogue.commitments_in(Place(logged.workspace, logged.owner), None)
                ids = [each.leaf.interval for each in reversed(listed) if each.place == logged.place]
            held = (steps.commitment(each) for each in ids if steps.history.archive.signed(Kind.COMMITMENT, each))
            chosen = [each for each in held if selection.agent in (None, each.authority.name)]
        if not chosen:
            raise Refused(f"{logged.workspace} has no interval by '{selection.agent}': `observer log` lists the names")
        which = f"interval {chosen[0].interval[:SHORT_ID]}" if len(chosen) == 1 else f"{len(chosen)} intervals"
        own = dict.fromkeys(interval for each in chosen for interval in (each.interval, *each.run))
        family = [member for interval in own for member in self._registry.home.log.catalogue.family_of(interval)]
        whose = chosen[0].authority.name + ("" if own.keys() >= set(family) else " and its delegates")
        return f"{which} by {whose}", family

    async def _parts(self, first: str, intervals: list[str], selection: Selection) -> list[tuple[Readable, Part]]:
        is_visible, log = self._registry.visible_to(self._peer), self._registry.home.log
        by_workspace: dict[tuple[str, Place], list[str]] = {}
        found = await self._in_thread(
            lambda: [e for i in dict.fromkeys(intervals) for e in log.catalogue.commitments(i, 1, is_visible)]
        )
        for logged in found:
            if logged.workspace == first or not selection.paths:
                by_workspace.setdefault((logged.workspace, logged.place), []).append(logged.leaf.interval)
        parts = []
        for (workspace, _), ids in by_workspace.items():
            chain, _, prefix = await self.readable(workspace, ids[0])

            def windows(chain: Readable = chain, ids: list[str] = ids) -> list[Window]:
                with chain.steps() as steps:
                    return list(map(steps.window, ids))

            paths = [join(prefix, path) for path in selection.paths]
            parts.append((chain, Part(workspace, ids[0], prefix, await self._in_thread(windows), paths)))
        return parts
