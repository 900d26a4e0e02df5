"""What all sessions share: the loop over requests, and receiving a submission with its contents."""

import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
import structlog
import trio
from msgspec.structs import replace

from broker.daemon.connection import Connection, Disconnected
from broker.daemon.intake import Intake
from broker.daemon.lane import Lane
from broker.keeper.commit import Submission
from broker.keeper.home import Home
from broker.protocol.framing import VERSION, ProtocolError, frame
from broker.protocol.message import Message
from broker.protocol.operations import Write
from broker.protocol.replies import MALFORMED, Failure, Reply, Result
from broker.protocol.requests import Hello, Submit
from broker.seam import WorkerLost
from journal.authority import Policy
from journal.errors import Busy, Denied, ObserverError, Refused, WrongCall

Handlers = Mapping[type, Callable[[Any], Awaitable[object]]]

_decode = msgspec.json.Decoder(Message).decode
log = structlog.get_logger()


class Session:
    """Requests on one connection are answered in order. A subclass's table says which it serves."""

    handlers: Handlers
    _last_writer: ClassVar["Session | None"] = None

    def __init__(self, connection: Connection, home: Home) -> None:
        self.connection = connection
        self.peer = connection.peer
        self.home = home

    async def serve(self) -> None:
        with suppress(Disconnected):
            while True:
                try:
                    reply: Reply[object] = Reply(await self._answer_next())
                except ProtocolError as error:
                    rejection = await self.rejected(Denied(MALFORMED, str(error)))
                    await self.reply(Reply(error=replace(Failure.of(rejection), reason=MALFORMED)))
                    return
                except ObserverError as error:
                    reply = Reply(error=Failure.of(error))
                self.connection.held_bytes = 0
                await self.connection.drop_descriptors()
                await self.reply(reply)

    async def reply(self, reply: Reply[object]) -> None:
        await self.connection.send(frame(msgspec.json.encode(reply)))

    def _decode(self, payload: bytes) -> Message:
        message: Message = _decode(payload)
        self.connection.held_bytes, self.connection.has_asked = len(payload), True
        return message

    async def _answer_next(self) -> object:
        try:
            message = self._decode(await self.connection.receive())
        except (ValueError, RecursionError) as error:
            # There is no telling how many streams follow it.
            raise ProtocolError(f"the request is malformed: {str(error)[:500]}") from None
        except (Disconnected, trio.Cancelled):
            if self.connection.is_mid_frame:
                await self.rejected(Denied("disconnected", "the connection ended inside a request"), dropped=True)
            raise
        if isinstance(message, Hello) and message.version != VERSION:
            raise WrongCall(f"the broker speaks protocol {VERSION}, not {message.version}: run `observer broker stop`")
        handler = self.handlers.get(type(message))
        if handler is None:
            verb = message.__struct_config__.tag
            raise await self.rejected(Denied("not-permitted", f"this socket does not serve '{verb}'"))
        try:
            return await handler(message)
        except (ObserverError, Disconnected):
            raise
        except WorkerLost as error:
            raise Busy(str(error)) from None
        except Exception as error:
            if isinstance(error, OSError | sqlite3.Error) and self.home.disk.left() < 0:
                raise Refused(str(self.home.disk.denial())) from None
            log.exception("request_failed", request=type(message).__name__)
            raise ObserverError(f"the broker failed: {error!r}. Its log has more") from error

    async def rejected(self, denial: Denied, *, dropped: bool = False) -> ObserverError:
        """The error for a request that reached no handler. A session that has an interval records it there."""
        return WrongCall(str(denial))

    async def skip_contents(self, request: Submit) -> None:
        for operation in request.operations:
            while isinstance(operation, Write) and await self.connection.receive():
                pass

    async def submit(
        self,
        request: Submit,
        lane: Lane,
        interval: str,
        policy: Policy,
        rejection: Denied | None = None,
        basis: dict[str, str] | None = None,
    ) -> Result:
        submission = Submission(interval, self.peer, request.id, request.operations, rejection=rejection, basis=basis)
        intake = Intake(self.connection, submission, policy, lane.workspace.room)
        try:
            await intake.receive(self.home.spool)
        except (Disconnected, ProtocolError, trio.Cancelled) as error:
            submission.rejection = Denied("disconnected", "the request did not arrive whole")
            submission.dropped = True
            with suppress(ObserverError):
                await lane.submit(submission)
            if isinstance(error, ProtocolError):
                await self.reply(Reply(error=Failure(error.kind, str(error), MALFORMED)))
                raise Disconnected from None
            raise
        alone, Session._last_writer = Session._last_writer is self, self
        self.connection.expects_more = alone
        return await lane.submit(submission, alone=alone)
