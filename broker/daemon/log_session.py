"""The requests about the log as a whole: pins, proofs and tiles, and the courier's."""

import pwd
from contextlib import suppress

import trio

from broker.daemon.connection import Connection, Disconnected
from broker.daemon.reading_session import ReadingSession
from broker.daemon.registry import Registry
from broker.protocol import requests
from broker.protocol.replies import Done, Errands
from journal.log.heads import HeadProof, Trust
from journal.log.tiles import Tile

_COURIER = "observer-courier"


class LogSession(ReadingSession):
    def __init__(self, connection: Connection, registry: Registry, stopping: trio.Event) -> None:
        super().__init__(connection, registry)
        self._witnesses, self._stopping = registry.witnesses, stopping
        self.handlers = {
            **self.handlers,
            requests.Pins: self._pins,
            requests.Prove: self._prove,
            requests.ReadTile: self._tile,
            requests.AwaitErrands: self._errands,
            requests.Cosign: self._cosign,
        }

    async def _pins(self, _: object) -> Trust:
        return self._witnesses.pins(await self._in_thread(self.home.log.trust))

    async def _prove(self, request: requests.Prove) -> HeadProof:
        return await self._in_thread(self.home.log.prove_head, request.since)

    def _require_courier(self) -> None:
        with suppress(KeyError):
            if not self._access.is_operator(self.peer) and pwd.getpwnam(_COURIER).pw_uid == self.peer.uid:
                return
        self._access.require_operator(self.peer)

    async def _tile(self, request: requests.ReadTile) -> bytes:
        # The leaves name every user's intervals, so it is the operator who decides to publish them.
        self._require_courier()
        return await self._in_thread(self.home.log.tile, Tile(request.level, request.number, request.width))

    async def _errands(self, request: requests.AwaitErrands) -> Errands:
        self._require_courier()
        errands = await self._witnesses.errands(request.size, request.generation, self._stopping.is_set)
        if self._stopping.is_set() and errands.size == request.size:
            raise Disconnected
        return errands

    async def _cosign(self, request: requests.Cosign) -> Done:
        self._require_courier()
        if request.witness and not request.problem:
            await self._in_thread(self._witnesses.accept, request.witness, request.size, request.lines)
        self._witnesses.report(request.witness, request.problem)
        return Done()
