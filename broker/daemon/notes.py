"""Serving the requests about notes. None of them makes a record, whatever its answer."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NoReturn

import trio

from broker.daemon.connection import Connection
from broker.daemon.lane import Lane
from broker.daemon.reading_session import ReadingSession, json_line
from broker.daemon.registry import Registry
from broker.daemon.session import Handlers
from broker.keeper.home import Home
from broker.keeper.sidecar import Sidecar, users_with_notes
from broker.protocol.notes import AddNote, AskNotes, Deleted, DeleteNotes, Kept, Noted, Submitted
from broker.protocol.replies import Done, Summary
from journal import clock
from journal.concealing import conceal
from journal.errors import Refused, WrongCall

NOTES_PER_SECOND = 1000


class Desk:
    """Takes one user's notes, at a pace that leaves the broker to the writes."""

    def __init__(self, home: Home, uid: int) -> None:
        self._home, self.sidecar = home, Sidecar(home, uid)
        self._next_turn = -float("inf")

    async def take(
        self, submitted: Submitted, connection: Connection, lane: Lane, interval: str, source: Literal["run", "host"]
    ) -> Noted:
        note = submitted.note
        # A second's worth may come at once.
        self._next_turn = max(self._next_turn, trio.current_time() - 1) + 1 / NOTES_PER_SECOND
        await trio.sleep_until(self._next_turn)
        if note.records and max(note.records) >= (await lane.call(lane.workspace.readable))[1]:
            raise WrongCall(f"there is no record {max(note.records)} to refer to: `observer show` has the numbers")

        def keep() -> None:
            concealed = None
            if submitted.input is not None:
                concealed = conceal({"tool": note.tool or "", "input": submitted.input}, self._home.forensic_key)
            self.sidecar.append(interval, json_line(Kept(clock.now(), source, note, concealed)))

        await connection.allowance.in_thread(keep)
        return Noted(interval)


_desk_of = cache(Desk)


def _first_of_run(summary: Summary) -> str:
    return summary.run[0] if summary.run else summary.id


class _OnTheHost(ReadingSession):
    def __init__(self, connection: Connection, registry: Registry) -> None:
        super().__init__(connection, registry)
        self.handlers = {AddNote: self._add, AskNotes: self._list, DeleteNotes: self._delete}

    async def _add(self, request: AddNote) -> Noted:
        submitted = request.submitted()
        if submitted.workspace is None:
            raise WrongCall("outside a run, a note must name its workspace")
        if found := self._registry.find_open(self.peer, submitted.workspace, submitted.interval):
            lane, interval = found[0], found[1].interval
        elif submitted.only_open:
            raise Refused(f"you have no open interval on {submitted.workspace}, so the note has no place")
        else:
            lane, summary, _ = await self._describe(submitted.workspace, submitted.interval)
            if summary.authority.principal != self.peer.uid:
                raise Refused(f"interval {summary.id} is another user's: only they can add a note to it")
            interval = _first_of_run(summary)
        return await _desk_of(self.home, self.peer.uid).take(submitted, self.connection, lane, interval, "host")

    async def _list(self, request: AskNotes) -> Done:
        summary = (await self._describe(request.workspace, request.interval)).summary
        interval = _first_of_run(summary)
        # Sharing one workspace with a run gives no sight of its others, which its notes speak of.
        if interval != summary.id and not self.home.log.catalogue.commitments(
            interval, 1, self._registry.visible_to(self.peer)
        ):
            return await self._stream(Noted(summary.id), iter(()))
        sidecar = _desk_of(self.home, summary.authority.principal).sidecar
        overflowed, pieces = await self._in_thread(sidecar.read, interval)
        return await self._stream(Noted(interval, overflowed), pieces)

    async def _delete(self, request: DeleteNotes) -> Deleted:
        if request.all:
            place = self._access.place_of(self.peer, request.workspace)
            found = await self._in_thread(self.home.log.catalogue.commitments_in, place, None)
        else:
            summary = (await self._describe(request.workspace, request.interval)).summary
            found = [await self._in_thread(self._registry.find, self.peer, request.workspace, _first_of_run(summary))]
        # As with a purge: those who may write to a guarded workspace may not erase what they said.
        if any(logged.owner != self.peer.uid for logged in found):
            self._access.require_operator(self.peer)
        intervals = {logged.leaf.interval for logged in found}
        sidecars = [_desk_of(self.home, uid).sidecar for uid in await self._in_thread(users_with_notes, self.home)]
        return Deleted(await self._in_thread(lambda: sum(sidecar.delete(intervals) for sidecar in sidecars)))


def on_the_main_socket(connection: Connection, registry: Registry) -> Handlers:
    return _OnTheHost(connection, registry).handlers


def on_a_runs_socket(connection: Connection, parts: Sequence[tuple[Lane, Summary]]) -> Handlers:
    """Only for a peer that is in the run's sandbox."""
    lane, summary = parts[0]

    async def add(request: AddNote) -> Noted:
        desk = _desk_of(lane.workspace.home, summary.authority.principal)
        return await desk.take(request.submitted(), connection, lane, summary.id, "run")

    async def refuse(_: object) -> NoReturn:
        raise Refused("a run can only add notes: list and delete them on the host")

    return {AddNote: add, AskNotes: refuse, DeleteNotes: refuse}
