"""The broker's own socket, which launchers, unconfined clients and the command line use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec
import structlog
import trio
from msgspec.structs import replace

from broker.daemon.connection import Connection, Disconnected
from broker.daemon.lane import Lane
from broker.daemon.registry import Registry
from broker.daemon.runs import Run
from broker.daemon.session import Session
from broker.keeper import fsck, reports
from broker.keeper.opening import Opening
from broker.protocol import requests
from broker.protocol.framing import CHUNK_BYTES, END_OF_STREAM, frame
from broker.protocol.replies import BrokerStatus, Checked, Done, Reply, Result, Summary, Welcome
from journal.bundle import check_size
from journal.errors import ObserverError, Refused, WrongCall
from journal.log.heads import Trust
from journal.records import Peer
from journal.storage.archive import Archive, pieces

_SUMMARIES_PER_TURN = 200

log = structlog.get_logger()


@dataclass
class Daemon:
    """What sessions need of the process that serves them."""

    registry: Registry
    # The state folder and the socket, which no sandbox may see.
    private_paths: Sequence[str]
    status: Callable[[Peer], BrokerStatus]
    stopping: trio.Event


class _Described(NamedTuple):
    lane: Lane
    summary: Summary
    # How far its journal can be read.
    end: int


def _summary_of(parts: list[_Described]) -> Summary:
    return parts[0].summary.with_shared([part.summary for part in parts[1:]])


class MainSession(Session):
    def __init__(self, connection: Connection, daemon: Daemon) -> None:
        super().__init__(connection, daemon.registry.home)
        self._daemon = daemon
        self._registry, self._access = daemon.registry, daemon.registry.access
        self._in_thread = connection.allowance.in_thread
        # The runs that this connection launched. They end with it.
        self._runs: dict[str, Run] = {}
        self._next_run = self._new_run()
        self.handlers = {
            requests.Hello: self._hello,
            requests.Mount: self._mount,
            requests.Open: self._open,
            requests.Submit: self._submit,
            requests.Seal: self._seal,
            requests.Log: self._log,
            requests.Show: self._show,
            requests.Export: self._export,
            requests.Cat: self._cat,
            requests.Pins: self._pins,
            requests.Status: self._status,
            requests.Stop: self._stop,
            requests.Retire: self._retire,
            requests.Rotate: self._rotate,
            requests.Check: self._check,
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
        return Run(self.connection, self._registry, self._daemon.private_paths)

    async def _hello(self, _: requests.Hello) -> Welcome:
        return Welcome(requests.VERSION)

    async def _mount(self, request: requests.Mount) -> Done:
        self.connection.holds_a_run = True
        await self._next_run.mount(request, self.connection.descriptors)
        return Done()

    async def _open(self, request: requests.Open) -> Summary:
        if request.launch:
            run, self._next_run, self.connection.holds_a_run = self._next_run, self._new_run(), True
            try:
                summary = await run.open(request, self.connection.descriptors, self._nursery)
            except BaseException:
                await run.end(lost="the run's set-up failed")
                raise
            self._runs[summary.id] = run
        elif request.shared:
            raise WrongCall("only a run has several workspaces")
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
            summary = _summary_of(await self._describe_run(request.workspace, request.interval))
            if summary.status == "open" or not request.interval:
                raise self._not_open(request.workspace, request.interval)
        log.info("interval_sealed", interval=summary.id, status=summary.status)
        return summary

    async def _describe(self, workspace: str, selector: str) -> _Described:
        logged = await self._in_thread(self._registry.find, self.peer, workspace, selector)
        lane = await self._registry.lane(logged.place)
        summaries, end = await lane.call(lane.workspace.describe, [logged.leaf.interval])
        if not summaries:
            raise Refused(f"interval {logged.leaf.interval} belongs to a chain that was retired")
        return _Described(lane, summaries[0], end)

    async def _log(self, request: requests.Log) -> Done:
        place, log_store = self._access.place_of(self.peer, request.workspace), self.home.log
        found = await self._in_thread(
            log_store.commitments_in, place, request.limit, self._registry.visible_to(self.peer)
        )
        summaries: list[Summary] = []
        for chain, group in groupby(found, lambda logged: logged.place):
            intervals = [logged.leaf.interval for logged in group]
            for start in range(0, len(intervals), _SUMMARIES_PER_TURN):
                lane = await self._registry.lane(chain)
                page, _ = await lane.call(lane.workspace.describe, intervals[start : start + _SUMMARIES_PER_TURN])
                summaries += page
        return await self._stream(Done(), map(_json_line, summaries))

    async def _describe_run(self, workspace: str, selector: str) -> list[_Described]:
        """The interval, or all the intervals of its run. Those that a failed launch never opened are left out."""
        asked = await self._describe(workspace, selector)
        is_visible = self._registry.visible_to(self.peer)
        opened = (interval for interval in asked.summary.run if self.home.log.commitments(interval, 1, is_visible))
        return [await self._describe(workspace, interval) for interval in opened] or [asked]

    async def _show(self, request: requests.Show) -> Done:
        parts = await self._describe_run(request.workspace, request.interval)

        def rows() -> Iterator[bytes]:
            for number, (lane, summary, end) in enumerate(parts):
                with closing(Archive.for_reading(lane.workspace.folder)) as archive:
                    for row in reports.rows(archive, summary.id, end, reads=request.reads):
                        yield _json_line(replace(row, workspace=summary.workspace) if number else row)

        return await self._stream(_summary_of(parts), rows())

    async def _export(self, request: requests.Export) -> Done:
        parts = await self._describe_run(request.workspace, request.interval)
        first = parts[0].summary
        if any(part.summary.status == "open" for part in parts):
            raise Refused(f"interval {first.id} is still open: only a sealed one can be exported")
        if len(parts) < len(first.run):
            raise Refused(f"the run of interval {first.id} failed in its set-up, so it has no bundle")
        declared = first.authority.declaration
        since = [*request.since, declared.log_size if declared else 0]
        proofs = await self._in_thread(self.home.log.prove_all, [part.summary.id for part in parts], since)

        def lines() -> Iterator[bytes]:
            size = 0
            for (lane, summary, end), proof in zip(parts, proofs, strict=True):
                with closing(Archive.for_reading(lane.workspace.folder)) as archive:
                    for line in reports.bundle(archive, summary.id, end, proof, contents=request.contents):
                        check_size(size := size + len(line))
                        yield line

        return await self._stream(_summary_of(parts), lines())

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

    async def _pins(self, _: requests.Pins) -> Trust:
        return await self._in_thread(self.home.log.trust)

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
        return await self._in_thread(self.home.log.trust)

    async def _retire(self, request: requests.Retire) -> Done:
        chain = self._access.place_of(self.peer, request.workspace)
        if chain.owner is None:
            self._access.require_operator(self.peer)
        if not await self._in_thread(self.home.folder_of(chain).exists) and not self.home.log.last_of_chain(chain):
            raise Refused(f"{request.workspace} has no history, so there is nothing to retire")
        lane = await self._registry.lane(chain)
        await lane.call(lane.workspace.retire)
        log.warning("chain_retired", workspace=request.workspace, uid=self.peer.uid)
        return Done()

    async def _check(self, request: requests.Check) -> Done:
        """The log's line comes first, with no workspace."""
        if request.workspace:
            chains = [(await self._in_thread(self._registry.find, self.peer, request.workspace, "")).place]
        else:
            every = await self._in_thread(self.home.log.chains)
            chains = [chain for chain in every if self._access.may_read(self.peer, chain)]
        results = [Checked("", problems=await self._in_thread(fsck.check_log, self.home))]
        for chain in chains:
            lane = await self._registry.lane(chain)
            survey = await lane.call(fsck.survey_of, lane.workspace)
            guarded = chain.owner is None and chain.path in self._access.guarded
            results.append(await self._in_thread(partial(fsck.judge, lane.workspace, survey, guarded=guarded)))
        return await self._stream(Done(), map(_json_line, results))


def _json_line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"
