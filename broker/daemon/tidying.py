"""When a workspace is collected: on request, once a day, and as it nears its quota."""

import sqlite3
from contextlib import closing, suppress

import structlog
import trio

from broker.daemon.lane import Lane
from broker.daemon.threads import in_own_thread
from broker.keeper.collecting import Collection, is_overdue, pack_large
from broker.protocol.collecting import Collect, Collected
from journal.errors import ObserverError
from journal.storage.archive import FRAMES, Archive, readers_kept_out

_LOOK_SECONDS, _HOLD_SECONDS = 10, 600
# Near its quota, a history is gone through again once it has grown by this share of it.
_GROWTH = 0.05

log = structlog.get_logger()


class Tidier:
    def __init__(self, lane: Lane) -> None:
        self._lane, self._workspace = lane, lane.workspace
        self._used_when_collected = self._used_when_packed = 0
        self._held_until = 0.0

    def hold_off(self) -> None:
        """Somebody is reading an undo's plan, and what it would restore must stay."""
        self._held_until = trio.current_time() + _HOLD_SECONDS

    async def collect(self, request: Collect, *, is_routine: bool = False) -> Collected:
        async with self._lane.tidying:
            end, _, _ = await self._lane.call(self._workspace.readable)
            with closing(Collection(self._workspace, request, is_routine=is_routine)) as collection:
                await in_own_thread(collection.prepare, end, trio.from_thread.check_cancelled)
                collected = await self._lane.call(collection.finish)
        if not request.dry_run:
            self._used_when_packed = min(self._used_when_packed, collected.bytes_after)
            self._used_when_collected = min(self._used_when_collected, collected.bytes_after)
        if collected.contents and not request.dry_run:
            counts = {"contents": collected.contents, "bytes": collected.freed_bytes}
            log.info("contents_dropped", workspace=collected.workspace, purge=request.is_purge, **counts)
        return collected

    def _is_pressed(self) -> bool:
        room = self._workspace.room
        return room.is_tight and room.used > self._used_when_collected + _GROWTH * room.quota

    async def make_room(self) -> None:
        if await in_own_thread(self._is_pressed):
            await self._collect_by_routine()

    async def _collect_by_routine(self) -> None:
        try:
            await self.collect(Collect(self._workspace.path), is_routine=True)
        # Nobody waits for this, and one damaged history must not end the broker.
        except Exception as error:
            log.warning("not_collected", workspace=self._workspace.path, error=str(error))
        self._used_when_collected = self._workspace.room.used

    def _pack(self) -> None:
        if self._workspace.room.used > self._used_when_packed:
            with closing(Archive.for_reading(self._workspace.folder)):
                pack_large(self._workspace, trio.from_thread.check_cancelled)
            self._used_when_packed = self._workspace.room.used

    def _is_left_alone(self) -> bool:
        if not self._lane.is_idle or trio.current_time() <= self._lane.last_used + _LOOK_SECONDS:
            return False
        # A long export or check takes no turn.
        with suppress(OSError), readers_kept_out(self._workspace.folder, 0) as is_alone:
            return is_alone
        return False

    async def run(self) -> None:
        was_tried = False
        while True:
            await trio.sleep(_LOOK_SECONDS)
            if not (self._workspace.folder / FRAMES).exists():
                continue
            if self._workspace.has_unsaved_scan:
                with suppress(ObserverError):
                    await self._lane.call(self._workspace.save_scan)
            if self._workspace.open_intervals and trio.current_time() > self._held_until:
                await self.make_room()
            if self._is_left_alone():
                if not was_tried and trio.current_time() > self._held_until and is_overdue(self._workspace):
                    was_tried = True
                    await self._collect_by_routine()
                async with self._lane.tidying:
                    try:
                        await in_own_thread(self._pack)
                    except (ObserverError, OSError, sqlite3.Error) as error:
                        log.warning("not_packed", workspace=self._workspace.path, error=str(error))
