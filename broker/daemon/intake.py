"""Receiving the contents that follow a request."""

from functools import partial
from pathlib import Path

from broker.daemon.connection import Connection
from broker.keeper.commit import Submission
from broker.keeper.room import Space
from broker.protocol.operations import Write
from journal.authority import Policy
from journal.storage.contents import INLINE_BYTES, Incoming

# What one request may hold in memory. Contents beyond it go to files, whatever their size.
_MAX_INLINE_BYTES = 4 << 20


def _exceeds(size: int, limit: int | None) -> bool:
    return limit is not None and size > limit


class Intake:
    """Of what will be denied anyway, it keeps only the size and the digest."""

    def __init__(self, connection: Connection, submission: Submission, policy: Policy, room: Space) -> None:
        self._connection, self._submission, self._policy, self._room = connection, submission, policy, room
        self._total = self._spooled = 0

    async def receive(self, spool: Path) -> None:
        try:
            for operation in self._submission.operations:
                if isinstance(operation, Write):
                    content = Incoming(spool, INLINE_BYTES if self._total < _MAX_INLINE_BYTES else 0)
                    self._submission.contents.append(content)
                    while await self._receive_chunk(content):
                        pass
        finally:
            # Its commit counts what is stored.
            self._room.take(-self._spooled)

    async def _receive_chunk(self, content: Incoming) -> bool:
        chunk, submission, policy = await self._connection.receive(), self._submission, self._policy
        self._total += len(chunk)
        held, needs_disk = len(content.data), content.needs_disk(len(chunk))
        if needs_disk and content.kept and chunk:
            self._spooled += len(chunk)
            self._room.take(len(chunk))
            if self._room.left() < len(chunk):
                submission.rejection = submission.rejection or self._room.denial()
        over_quota = _exceeds(content.size + len(chunk), policy.max_file_bytes) or _exceeds(
            self._total, policy.max_bytes
        )
        if submission.rejection or over_quota:
            content.discard()
        step = partial(content.add, chunk) if chunk else content.finish
        try:
            if needs_disk:
                await self._connection.allowance.in_thread(step)
            else:
                step()
        except OSError as error:
            submission.rejection = self._room.denial_for(error)
        self._connection.held_bytes += len(content.data) - held
        return bool(chunk)
