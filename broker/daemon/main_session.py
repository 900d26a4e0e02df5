"""The broker's own socket, which launchers, unconfined clients and the command line use."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import groupby

import msgspec
import structlog
import trio

from broker.daemon.connection import Connection, Disconnected
from broker.daemon.lane import Lane
from broker.daemon.listening import Listener
from broker.daemon.registry import Registry
from broker.daemon.run_session import RunSession
from broker.daemon.session import Session
from broker.keeper import reports
from broker.keeper.workspace import Opening
from broker.protocol import requests
from broker.protocol.framing import CHUNK_BYTES, END_OF_STREAM, frame
from broker.protocol.replies import BrokerStatus, Done, Reply, Result, Summary, Welcome
from isolation.inspection import init_of, inspect_sandbox
from isolation.processes import has_exited, pid_of
from journal.errors import ObserverError, Refused, WrongCall
from journal.intervals import Confinement
from journal.log.heads import Trust
from journal.storage.archive import Archive, pieces

_SUMMARIES_PER_TURN = 200

log = structlog.get_logger()


@dataclass
class Daemon:
    """What sessions need of the process that serves them."""

    registry: Registry
    # The state folder and the socket, which no sandbox may see.
    private_paths: Sequence[str]
    status: Callable[[], BrokerStatus]
    stopping: trio.Event


class MainSession(Session):
    def __init__(self, connection: Connection, daemon: Daemon) -> None:
        super().__init__(connection, daemon.registry.home)
        self._daemon = daemon
        self._registry = daemon.registry
        # The runs that this connection launched. They end with it.
        self._runs: dict[str, tuple[Lane, Listener]] = {}
        self.handlers = {
            requests.Hello: self._hello,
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
        }

    async def serve(self) -> None:
        async with trio.open_nursery() as self._nursery:
            try:
                await super().serve()
            finally:
                why = "the broker was stopped" if self._daemon.stopping.is_set() else "its launcher went away"
                with trio.CancelScope(shield=True):
                    for interval in list(self._runs):
                        with suppress(ObserverError):
                            await self._end_run(interval, lost=f"the run did not reach its end: {why}")

    async def _hello(self, _: requests.Hello) -> Welcome:
        return Welcome(requests.VERSION)

    async def _open(self, request: requests.Open) -> Summary:
        with ExitStack() as descriptors:
            passed = self.connection.take_descriptors()
            for fd in passed:
                descriptors.callback(os.close, fd)
            self._registry.authorize(self.peer, request.workspace)
            if request.launch:
                summary = await self._open_run(request, passed)
            else:
                ownership = self._registry.ownership(request.workspace)
                _, summary = await self._registry.open(Opening(request, self.peer, ownership))
        log.info("interval_opened", interval=summary.id, workspace=summary.workspace, uid=self.peer.uid)
        return summary

    async def _open_run(self, request: requests.Open, passed: list[int]) -> Summary:
        pid = pid_of(passed[0]) if len(passed) == 2 else None
        if pid is None:
            raise WrongCall("a launch needs two descriptors: a pidfd of the waiting sandbox, and a listening socket")
        init = init_of(pid, self.peer.pid)

        def inspect(endpoints: Sequence[str]) -> Confinement:
            confinement = None
            with suppress(FileNotFoundError, ProcessLookupError):
                hidden = [*self._daemon.private_paths, *endpoints]
                confinement = inspect_sandbox(pid, self.peer.pid, request.workspace, hidden)
            if not confinement or has_exited(passed[0]) or not self.connection.peer_is_alive():
                raise Refused("the sandbox or its launcher ended before it could be inspected")
            return confinement

        with ExitStack() as on_failure:
            listening = on_failure.enter_context(_listening_socket(passed[1]))
            ownership = self._registry.ownership(request.workspace)
            lane, summary = await self._registry.open(Opening(request, self.peer, ownership, inspect))
            on_failure.pop_all()
        listener = Listener(listening, lambda accepted: RunSession(accepted, self.home, lane, summary, init).serve())
        self._runs[summary.id] = lane, listener
        self._nursery.start_soon(listener.run)
        return summary

    async def _end_run(self, interval: str, lost: str = "") -> Summary:
        lane, listener = self._runs[interval]
        await listener.finish()
        summary = await lane.call(lane.workspace.seal, interval, lost)
        del self._runs[interval]
        return summary

    async def _submit(self, request: requests.Submit) -> Result:
        try:
            found = self._registry.find_open(self.peer, request.workspace or "", request.interval)
            if found is None:
                raise self._not_open(request.workspace or "", request.interval)
        except ObserverError:
            await self.skip_contents(request)
            raise
        lane, commitment = found
        return await self.submit(request, lane, commitment.interval, commitment.authority.policy)

    def _not_open(self, workspace: str, selector: str) -> Refused:
        which = f"interval {selector} is not an open interval of yours" if selector else "you have no open interval"
        return Refused(f"{which} on {workspace}: `observer open` opens one")

    async def _seal(self, request: requests.Seal) -> Summary:
        if request.interval in self._runs:
            summary = await self._end_run(request.interval)
        elif found := self._registry.find_open(self.peer, request.workspace, request.interval):
            lane, commitment = found
            summary = await lane.call(lane.workspace.seal, commitment.interval)
        else:
            # Naming a sealed interval is a retry, and gets the first answer.
            _, summary, _ = await self._describe(request.workspace, request.interval)
            if summary.status == "open" or not request.interval:
                raise self._not_open(request.workspace, request.interval)
        log.info("interval_sealed", interval=summary.id, status=summary.status)
        return summary

    async def _describe(self, workspace: str, selector: str) -> tuple[Lane, Summary, int]:
        logged = self._registry.find(self.peer, workspace, selector)
        lane = await self._registry.lane(logged.chain)
        summaries, end = await lane.call(lane.workspace.describe, [logged.leaf.interval])
        if not summaries:
            raise Refused(f"interval {logged.leaf.interval} belongs to a chain that was retired")
        return lane, summaries[0], end

    async def _log(self, request: requests.Log) -> Done:
        self._registry.authorize(self.peer, request.workspace)
        found = await trio.to_thread.run_sync(self.home.log.commitments_in, request.workspace, request.limit)
        summaries: list[Summary] = []
        for chain, group in groupby(found, lambda logged: logged.chain):
            intervals = [logged.leaf.interval for logged in group]
            for start in range(0, len(intervals), _SUMMARIES_PER_TURN):
                lane = await self._registry.lane(chain)
                page, _ = await lane.call(lane.workspace.describe, intervals[start : start + _SUMMARIES_PER_TURN])
                summaries += page
        return await self._stream(Done(), map(_json_line, summaries))

    async def _show(self, request: requests.Show) -> Done:
        lane, summary, end = await self._describe(request.workspace, request.interval)
        with closing(Archive.for_reading(lane.workspace.folder)) as archive:
            return await self._stream(summary, map(_json_line, reports.rows(archive, summary.id, end)))

    async def _export(self, request: requests.Export) -> Done:
        lane, summary, end = await self._describe(request.workspace, request.interval)
        if summary.status == "open":
            raise Refused(f"interval {summary.id} is still open: only a sealed one can be exported")
        declared = summary.authority.declaration
        since = [*request.since, declared.log_size if declared else 0]
        proof = await trio.to_thread.run_sync(self.home.log.prove, summary.id, since)
        with closing(Archive.for_reading(lane.workspace.folder)) as archive:
            return await self._stream(
                summary, reports.bundle(archive, summary.id, end, proof, contents=request.contents)
            )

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

        await self.reply(Reply(first))
        try:
            while frames := await trio.to_thread.run_sync(gather):
                if not await self.connection.send(frames):
                    raise Disconnected
        finally:
            await self.connection.send(END_OF_STREAM)
        return Done()

    async def _pins(self, _: requests.Pins) -> Trust:
        return await trio.to_thread.run_sync(self.home.log.trust)

    async def _status(self, _: requests.Status) -> BrokerStatus:
        return self._daemon.status()

    def _require_operator(self) -> None:
        if self.peer.uid not in (0, self.home.uid):
            raise Refused("only the broker's own user and root may do that")

    async def _stop(self, _: requests.Stop) -> BrokerStatus:
        self._require_operator()
        self._daemon.stopping.set()
        return self._daemon.status()

    async def _retire(self, request: requests.Retire) -> Done:
        self._require_operator()
        lane = await self._registry.lane(request.workspace)
        await lane.call(lane.workspace.retire)
        log.warning("chain_retired", workspace=request.workspace)
        return Done()


def _json_line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def _listening_socket(fd: int) -> socket.socket:
    with suppress(OSError), socket.fromfd(fd, socket.AF_UNIX, socket.SOCK_STREAM) as sock:
        options = (socket.SO_DOMAIN, socket.SO_TYPE, socket.SO_ACCEPTCONN)
        if [sock.getsockopt(socket.SOL_SOCKET, option) for option in options] == [
            socket.AF_UNIX,
            socket.SOCK_STREAM,
            1,
        ]:
            return sock.dup()
    raise WrongCall("the second descriptor of a launch must be a listening Unix stream socket")
