"""The requests for looking back at paths and versions, and for undoing."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import trio
from msgspec.structs import replace

from broker.daemon.company import Company
from broker.daemon.connection import Connection
from broker.daemon.graphing import Gathering
from broker.daemon.intake import Intake
from broker.daemon.log_session import LogSession
from broker.daemon.reading_session import json_line
from broker.daemon.registry import Registry
from broker.daemon.selecting import Readable, Selector
from broker.keeper import reports
from broker.keeper.commit import Submission
from broker.keeper.looking_back.steps import courses_of
from broker.keeper.looking_back.undo_job import Part, UndoJob
from broker.keeper.opening import Opening
from broker.protocol import review
from broker.protocol.graph import AskGraph
from broker.protocol.operations import Write
from broker.protocol.replies import Done
from broker.protocol.requests import Open
from broker.protocol.review import NOT_STORED
from journal.authority import Policy
from journal.canonical import SHORT_ID
from journal.entries import Entry
from journal.errors import ObserverError, Refused, WrongCall
from journal.paths import below, join, path_fault
from journal.storage.archive import pieces, seal_in, size_of
from journal.storage.catalogue import Place
from journal.storage.frames import Kind
from journal.storage.history import LAST


def _local(step: review.Step, prefix: str, scope: int = 0) -> review.Step:
    path, source, target = (below(prefix, each) or "" for each in (step.path, step.source, step.target))
    return replace(step, path=path, source=source, target=target, scope=scope)


class ReviewSession(LogSession):
    def __init__(self, connection: Connection, registry: Registry, stopping: trio.Event) -> None:
        super().__init__(connection, registry, stopping)
        self._selector = Selector(connection, registry)
        self.handlers = {
            **self.handlers,
            review.AskChanges: self._changes,
            review.AskVersions: self._versions,
            review.AskTree: self._tree,
            review.AskContents: self._contents,
            review.AskRows: self._rows,
            AskGraph: self._graph,
            review.Undo: self._undo,
        }

    async def _changes(self, request: review.AskChanges) -> Done:
        selected, parts = await self._selector.resolve(request.selection)

        def found(scope: int, chain: Readable, part: Part) -> Iterator[object]:
            with chain.steps() as steps:
                chosen = (
                    _local(s, part.prefix, scope) for s in steps.selected(part.windows, part.paths or [part.prefix])
                )
                if request.steps:
                    yield from chosen
                    return
                for path, course in sorted(courses_of(chosen).items()):
                    origin = course.origin if course.origin != path else ""
                    yield review.Net(path, course.before, course.after, origin, len(course.turns) > 1, scope)

        return await self._stream(
            selected, (json_line(each) for n, part in enumerate(parts) for each in found(n, *part))
        )

    async def _versions(self, request: review.AskVersions) -> Done:
        if fault := path_fault(request.path):
            raise WrongCall(f"'{request.path}' is not in the workspace: {fault}")
        chain, logged, _ = await self._selector.readable(request.workspace, "")
        prefix = below(logged.chain, request.workspace) or ""

        def lines() -> Iterator[bytes]:
            with chain.steps() as steps:
                last = LAST if request.before is None else request.before - 1
                found = steps.of_path(join(prefix, request.path), 0, last, newest_first=True)
                page = list(islice(found, request.limit))
                # A page never ends inside a record.
                page += (step for step in islice(found, request.limit) if step.record == page[-1].record)
                yield from (json_line(_local(step, prefix)) for step in page)

        return await self._stream(review.Scope(request.workspace, logged.leaf.interval), lines())

    async def _tree(self, request: review.AskTree) -> Done:
        chain, logged, prefix = await self._selector.readable(request.workspace, request.interval)
        when, interval = request.when, logged.leaf.interval
        if isinstance(when, int):
            prefix = below(logged.chain, request.workspace) or ""
            if when >= chain.length:
                raise WrongCall(f"there is no record {when}: the last is {chain.length - 1}")

        def lines() -> Iterator[bytes]:
            with chain.steps() as steps:
                history, seal = steps.history, steps.history.archive.signed(Kind.SEAL, interval)
                if when == "before":
                    tree = history.tree_at(steps.commitment(interval).before_root)
                elif when == "after":
                    tree = history.tree_at(seal_in(seal).after_root) if seal else history.tree_before(chain.length)
                else:
                    tree = history.tree_before(int(when) + 1)
                yield json_line(review.Placed("", Entry("folder", sha256=tree.root_of(prefix))))
                asked = (join(prefix, path) for path in request.paths or () if not path_fault(path))
                found = tree.walk(prefix) if request.paths is None else ((path, tree.entry(path)) for path in asked)
                yield from (
                    json_line(review.Placed(below(prefix, path) or "", entry)) for path, entry in found if entry
                )

        return await self._stream(review.Scope(logged.workspace, interval), lines())

    async def _contents(self, request: review.AskContents) -> Done:
        chain, _, _ = await self._selector.readable(request.workspace, request.interval)

        def parts() -> Iterator[bytes]:
            with chain.steps() as steps:
                for sha256 in request.digests:
                    if (content := steps.history.archive.content(sha256)) is None:
                        yield NOT_STORED.to_bytes(8)
                    else:
                        yield size_of(content).to_bytes(8)
                        yield from pieces(content)

        return await self._stream(Done(), parts())

    async def _rows(self, request: review.AskRows) -> Done:
        chain, logged, _ = await self._selector.readable(request.workspace, "")

        def lines() -> Iterator[bytes]:
            with chain.steps() as steps:
                records = steps.history.records(request.first, chain.length - 1) if request.first is not None else ()
                prefix = below(logged.chain, request.workspace) or ""
                yield from map(json_line, reports.rows_of(records, steps.commitment, prefix))

        return await self._stream(
            review.NextRecord(chain.length), lines() if request.first != chain.length else iter(())
        )

    async def _graph(self, request: AskGraph) -> Done:
        _, logged, _ = await self._selector.readable(request.workspace, request.interval)

        def chain(place: Place) -> Readable:
            """Which chains are needed turns out only in the thread that reads them."""
            return trio.from_thread.run(self._selector.chain, place)

        company = Company(self.home.log.catalogue, self._registry.visible_to(self.peer), chain)
        found = Gathering(company).around(logged.leaf.interval, request.last, request.since)
        return await self._stream(review.Scope(logged.workspace, logged.leaf.interval), map(json_line, found))

    async def _undo(self, request: review.Undo) -> Done:
        # The merged contents come first, whatever becomes of the request.
        carrier = Submission("", self.peer, operations=[Write(each.path) for each in request.merged])
        try:
            await Intake(self.connection, carrier, Policy(), self.home.disk).receive(self.home.spool)
            if carrier.rejection:
                raise carrier.rejection
            selected, parts = await self._selector.resolve(request.selection)
            jobs = [UndoJob(chain.lane.workspace, part, request.on_conflict) for chain, part in parts]
            for chain, part in parts:
                self._check_may_undo(chain, part)
                if tidier := self._registry.tidiers.get(chain.lane):
                    tidier.hold_off()
            if request.plans is None or len(parts) > 1:
                plans = [await chain.lane.call(job.plan) for (chain, _), job in zip(parts, jobs, strict=True)]
                if request.plans is None:
                    return await self._stream(selected, map(json_line, plans))
                if tuple(plan.digest for plan in plans) != request.plans:
                    raise Refused("a workspace has changed since the plan was made, so nothing was undone: try again")
                for job, plan in zip(jobs, plans, strict=True):
                    job.check(plan, {each.path for each in request.merged if each.workspace == plan.workspace})
            elif len(request.plans) != 1:
                raise WrongCall("give the digest of each plan")
            done: list[review.UndoPlan] = []
            for (chain, part), job, expected in zip(parts, jobs, request.plans, strict=True):
                given = zip(request.merged, carrier.contents, strict=True)
                merged = {each.path: content for each, content in given if each.workspace == part.workspace}
                # Patterns and scopes are those of the first workspace.
                opening = Opening(Open(part.workspace, "undo", Policy() if done else request.policy), self.peer)
                lane, summary = await self._registry.open(opening, chain=chain.lane.workspace.place)
                try:
                    done.append(await lane.call(job.carry_out, summary.id, self.peer, expected, merged))
                except ObserverError as error:
                    if done:
                        error.args = (f"{error}. In {', '.join(plan.workspace for plan in done)} the undo was made",)
                    raise
                finally:
                    with suppress(ObserverError):
                        await lane.call(lane.workspace.seal, summary.id)
            return await self._stream(selected, map(json_line, done))
        finally:
            for content in carrier.contents:
                content.discard()

    def _check_may_undo(self, chain: Readable, part: Part) -> None:
        if self._access.place_of(self.peer, part.workspace).owner != chain.lane.workspace.place.owner:
            raise Refused(f"that history of {part.workspace} is another user's")
        for interval in chain.lane.workspace.open_intervals:
            if any(window.interval in (None, interval) for window in part.windows):
                raise Refused(
                    f"interval {interval[:SHORT_ID]} is still open: let it end, or seal it, before you undo it"
                )
