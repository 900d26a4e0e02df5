"""Keeping each witness, and the published files, up with the log. None of them waits for another."""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

import structlog
import trio

from broker.protocol import requests
from broker.protocol.replies import Done, Errands
from journal.errors import ObserverError, Refused, Unreachable
from journal.log.checkpoint import read_checkpoint
from journal.log.heads import HeadProof
from observer.client.asynchronous import AsyncClient
from observer.client.blocking import Client
from observer.client.core import Call
from observer.courier.exchange import post
from observer.courier.publishing import publish

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 60
_MEANINGS = {
    403: "it does not know the log's key: give its operator `observer trust`",
    404: "it does not know this log: give its operator `observer trust`",
    422: "it holds another history of this log, so the log has forked",
}

_Step = Callable[[int, trio.CapacityLimiter], Awaitable[int]]

log = structlog.get_logger()


class Courier:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client = AsyncClient(address)
        self._size = 0
        self._grown = trio.Event()

    async def run(self) -> None:
        async with AsyncClient(self._address) as waiting:
            errands = await waiting.perform(Call(requests.AwaitErrands(), Errands))
            while True:
                async with trio.open_nursery() as nursery:
                    generation = errands.generation
                    for key, url, size in errands.witnesses:
                        nursery.start_soon(self._keep_up, key, size, partial(self._visit, key, url, errands.seconds))
                    if errands.publish:
                        nursery.start_soon(self._keep_up, "", -1, partial(self._publish, Path(errands.publish)))
                    while errands.generation == generation:
                        self._size = errands.size
                        self._grown.set()
                        self._grown = trio.Event()
                        errands = await waiting.perform(Call(requests.AwaitErrands(self._size, generation), Errands))
                    nursery.cancel_scope.cancel()

    async def _keep_up(self, witness: str, size: int, step: _Step) -> None:
        """`step` takes the size that the other party had, and gives the one that it has now."""
        pause, last_problem = _FIRST_PAUSE_SECONDS, ""
        # Its own, so that a thread that is stuck on this party holds up no other.
        limiter = trio.CapacityLimiter(1)
        while True:
            while size == self._size:
                await self._grown.wait()
            grown = self._grown
            try:
                size, pause, last_problem = await step(size, limiter), _FIRST_PAUSE_SECONDS, ""
            except Unreachable:
                raise
            except (ObserverError, OSError, HTTPException, trio.TooSlowError) as error:
                problem = (str(getattr(error, "reason", error)) or "it did not answer in time")[:500]
                if problem != last_problem:
                    log.warning("errand_failed", witness=witness.partition("+")[0] or None, problem=problem)
                await self._client.perform(Call(requests.Cosign(witness, problem=problem), Done))
                # Somebody may be waiting for a new leaf, so that is worth a try at once.
                with trio.move_on_after(pause):
                    await grown.wait()
                pause, last_problem = min(2 * pause, _LONGEST_PAUSE_SECONDS), problem

    async def _visit(self, key: str, url: str, seconds: float, known: int, limiter: trio.CapacityLimiter) -> int:
        # The first answer may only say how far the witness really is.
        for _ in range(2):
            proof = await self._client.perform(Call(requests.Prove((known,)), HeadProof))
            size = read_checkpoint(proof.checkpoint)[0].size
            if known > size:
                raise Refused(f"it has cosigned {known} leaves and the log has {size}, so the log was rolled back")
            hashes = "".join(f"{b64encode(bytes.fromhex(h)).decode()}\n" for older in proof.since for h in older.path)
            body = f"old {known}\n{hashes}\n{proof.checkpoint}"
            status, answer = await post(f"{url.rstrip('/')}/add-checkpoint", body, seconds, limiter)
            if status == HTTPStatus.OK:
                await self._client.perform(Call(requests.Cosign(key, size, answer), Done))
                return size
            if status != HTTPStatus.CONFLICT or not answer.strip().isascii() or not answer.strip()[:16].isdecimal():
                break
            known = min(int(answer.strip()[:16]), 2**53 - 1)
        raise Refused(f"it answered {status}: {_MEANINGS.get(status) or answer.strip()[:200]}")

    async def _publish(self, folder: Path, _: int, limiter: trio.CapacityLimiter) -> int:
        def write() -> int:
            with Client(self._address) as client:
                return publish(client, folder)

        size = await trio.to_thread.run_sync(write, limiter=limiter)
        await self._client.perform(Call(requests.Cosign(""), Done))
        return size
