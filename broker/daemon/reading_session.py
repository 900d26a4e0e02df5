"""The requests that read a history: log, show, export, cat and fsck."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from broker.daemon.connection import Connection, Disconnected
from broker.daemon.lane import Lane
from broker.daemon.registry import Registry
from broker.daemon.selecting import Readable, check_paths
from broker.daemon.session import Session
from broker.keeper import fsck, reports, statements
from broker.protocol import requests
from broker.protocol.framing import CHUNK_BYTES, END_OF_STREAM, frame
from broker.protocol.replies import Checked, Done, Reply, Summary
from journal.bundle import check_size
from journal.errors import Refused, WrongCall
from journal.storage.archive import Archive, pieces
from journal.storage.catalogue import Logged

_SUMMARIES_PER_TURN = 200


class _Described(NamedTuple):
    lane: Lane
    summary: Summary
    # How far its journal can be read.
    end: int

    @property
    def stored(self) -> statements.Stored:
        return statements.Stored(self.summary.id, self.lane.workspace.folder, self.end)


def summary_of(parts: list[_Described]) -> Summary:
    return parts[0].summary.with_shared([part.summary for part in parts[1:]])


def _require_sealed(parts: list[_Described]) -> None:
    if any(part.summary.status == "open" for part in parts):
        raise Refused(f"interval {parts[0].summary.id} is still open: only a sealed one can be exported")


class ReadingSession(Session):
    def __init__(self, connection: Connection, registry: Registry) -> None:
        super().__init__(connection, registry.home)
        self._registry, self._access = registry, registry.access
        self._in_thread = connection.allowance.in_thread
        self.handlers = {
            requests.Log: self._log,
            requests.Show: self._show,
            requests.Export: self._export,
            requests.Cat: self._cat,
            requests.Check: self._check,
        }

    async def _describe(self, workspace: str, selector: str) -> _Described:
        logged = await self._in_thread(self._registry.find, self.peer, workspace, selector)
        lane = await self._registry.lane(logged.place)
        summaries, end = await lane.call(lane.workspace.describe, [logged.leaf.interval])
        if not summaries:
            raise Refused(f"interval {logged.leaf.interval} belongs to a chain that was retired")
        return _Described(lane, self._with_witnessing(summaries[0]), end)

    def _with_witnessing(self, summary: Summary) -> Summary:
        witnesses = self._registry.witnesses
        seal = self.home.log.catalogue.number_of("seal", summary.id) if witnesses.settings.witnesses else None
        return replace(summary, witnessing=witnesses.verdict_on(seal))

    async def _log(self, request: requests.Log) -> Done:
        place, catalogue = self._access.place_of(self.peer, request.workspace), self.home.log.catalogue
        is_visible, limit = self._registry.visible_to(self.peer), None if request.paths else request.limit
        check_paths(request.paths)

        def listing() -> list[Logged]:
            if request.among is not None:
                named = (each for interval in request.among for each in catalogue.commitments(interval, 1, is_visible))
                return [each for each in named if each.workspace == request.workspace]
            if request.before:
                return catalogue.commitments_before(place, request.before, limit, is_visible)
            return catalogue.commitments_in(place, limit, is_visible)

        found = await self._in_thread(listing)
        summaries: list[Summary] = []
        for chain, group in groupby(found, lambda logged: logged.place):
            intervals = [logged.leaf.interval for logged in group]
            if request.paths:
                lane = await self._registry.lane(chain)
                readable = await Readable.of(lane)
                most = None if request.limit is None else request.limit - len(summaries)
                intervals = await self._in_thread(readable.that_changed, request.paths, intervals, most)
            for start in range(0, len(intervals), _SUMMARIES_PER_TURN):
                lane = await self._registry.lane(chain)
                page, _ = await lane.call(lane.workspace.describe, intervals[start : start + _SUMMARIES_PER_TURN])
                summaries += map(self._with_witnessing, page)
        return await self._stream(Done(), map(json_line, summaries))

    async def _describe_run(self, workspace: str, selector: str) -> list[_Described]:
        """The interval, or all the intervals of its run. Those that a failed launch never opened are left out."""
        asked = await self._describe(workspace, selector)
        is_visible = self._registry.visible_to(self.peer)
        opened = (
            interval for interval in asked.summary.run if self.home.log.catalogue.commitments(interval, 1, is_visible)
        )
        return [await self._describe(workspace, interval) for interval in opened] or [asked]

    async def _show(self, request: requests.Show) -> Done:
        parts = await self._describe_run(request.workspace, request.interval)

        def rows() -> Iterator[bytes]:
            for number, (lane, summary, end) in enumerate(parts):
                with closing(Archive.for_reading(lane.workspace.folder)) as archive:
                    for row in reports.rows(archive, summary.id, end, reads=request.reads):
                        yield json_line(replace(row, workspace=summary.workspace) if number else row)

        return await self._stream(summary_of(parts), rows())

    async def _export(self, request: requests.Export) -> Done:
        if request.format != "bundle":
            return await self._export_statements(request)
        parts = await self._describe_run(request.workspace, request.interval)
        first = parts[0].summary
        _require_sealed(parts)
        if len(parts) < len(first.run):
            raise Refused(f"the run of interval {first.id} failed in its set-up, so it has no bundle")
        declared = first.authority.declaration
        since = [*request.since, declared.log_size if declared else 0]
        ids, witnesses = [part.summary.id for part in parts], self._registry.witnesses
        await witnesses.wait_for(max(self.home.log.catalogue.number_of("seal", interval) or 0 for interval in ids))
        proofs = await self._in_thread(lambda: list(map(witnesses.attach, self.home.log.prove_all(ids, since))))
        parts = [part._replace(summary=self._with_witnessing(part.summary)) for part in parts]

        def lines() -> Iterator[bytes]:
            size = 0
            for (lane, summary, end), proof in zip(parts, proofs, strict=True):
                with closing(Archive.for_reading(lane.workspace.folder)) as archive:
                    for line in reports.bundle(archive, summary.id, end, proof, contents=request.contents):
                        check_size(size := size + len(line))
                        yield line

        return await self._stream(summary_of(parts), lines())

    async def _export_statements(self, request: requests.Export) -> Done:
        if request.contents or request.since:
            raise WrongCall("contents, and proofs since a size, go with the format bundle")
        if request.format == "receipts":
            return await self._export_receipts(request)
        if request.format == "observed-effect":
            # A statement has one tree, so each workspace of a run has its own.
            parts = [await self._describe(request.workspace, request.interval)]
            summary, write = parts[0].summary, statements.observed_effect
        else:
            parts = await self._describe_run(request.workspace, request.interval)
            summary, write = summary_of(parts), statements.audit_records
        _require_sealed(parts)
        if request.format == "audit-record" and not any(part.summary.coverage.decisions for part in parts):
            raise Refused(f"interval {summary.id} has no audit record, since nothing was asked: export its bundle")

        def envelopes() -> Iterator[bytes]:
            for lane, described, end in parts:
                with closing(Archive.for_reading(lane.workspace.folder)) as archive:
                    yield from write(archive, described.id, end, self.home.log)

        return await self._stream(summary, envelopes())

    async def _export_receipts(self, request: requests.Export) -> Done:
        """Of the first run and all its delegates, whichever is named: no chain's links hold without the rest."""
        workspace, log = request.workspace, self.home.log
        top = await self._describe(workspace, request.interval)
        while parent := top.summary.authority.parent:
            top = await self._describe(workspace, parent.interval)
        agents = []
        for first in await self._in_thread(log.catalogue.family_of, top.summary.id):
            parts = await self._describe_run(workspace, first)
            _require_sealed(parts)
            # Else this reader would get another chain under the same id than one who sees it all.
            if len(parts) < sum(bool(log.catalogue.commitments(interval, 1)) for interval in parts[0].summary.run):
                raise Refused(f"the run of interval {first} has workspaces whose history you may not read")
            agents.append(parts)
        stored = [[part.stored for part in parts] for parts in agents]
        return await self._stream(summary_of(agents[0]), statements.receipts(stored, log))

    async def _cat(self, request: requests.Cat) -> Done:
        lane, _, _ = await self._describe(request.workspace, "")
        content = await lane.call(lane.workspace.content, request.sha256)
        return await self._stream(Done(), pieces(content))

    async def _stream(self, first: object, parts: Iterator[bytes]) -> Done:
        """A reply, then a stream. The caller's reply comes last, and says whether the stream is whole."""

        def gather() -> bytes:
            data = bytearray()
            while len(data) < CHUNK_BYTES and (part := next(parts, None)) is not None:
                data += part
            return b"".join(frame(bytes(data[at : at + CHUNK_BYTES])) for at in range(0, len(data), CHUNK_BYTES))

        await self.connection.take_slot()
        await self.reply(Reply(first))
        try:
            while frames := await self._in_thread(gather):
                if not await self.connection.send(frames):
                    raise Disconnected
        finally:
            await self.connection.send(END_OF_STREAM)
        return Done()

    async def _check(self, request: requests.Check) -> Done:
        """The log's line comes first, with no workspace."""
        if request.workspace:
            chains = [(await self._in_thread(self._registry.find, self.peer, request.workspace, "")).place]
        else:
            every = await self._in_thread(self.home.log.catalogue.chains)
            chains = [chain for chain in every if self._access.may_read(self.peer, chain)]
        results = [Checked("", problems=await self._in_thread(fsck.check_log, self.home))]
        for chain in chains:
            lane = await self._registry.lane(chain)
            survey = await lane.call(fsck.survey_of, lane.workspace)
            guarded = chain.owner is None and chain.path in self._access.guarded
            results.append(await self._in_thread(partial(fsck.judge, lane.workspace, survey, guarded=guarded)))
        return await self._stream(Done(), map(json_line, results))


def json_line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"
