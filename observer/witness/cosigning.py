"""The `add-checkpoint` call of C2SP's tlog-witness, with no network."""

import re
import time
from http import HTTPStatus
from typing import NamedTuple

from journal import clock
from journal.errors import BadEvidence
from journal.log import merkle
from journal.log.checkpoint import Checkpoint, read_checkpoint
from journal.log.notes import from_base64
from observer.witness.state import Log, Refusal, State

_REQUEST = re.compile(r"old (0|[1-9][0-9]{0,17})\n((?:[A-Za-z0-9+/]{43}=\n){0,63})\n(.+)", re.DOTALL)
_KEPT_CHARACTERS = 16 << 10


class Answer(NamedTuple):
    status: HTTPStatus
    body: str
    content_type: str = "text/plain; charset=utf-8"


class _Request(NamedTuple):
    old_size: int
    proof: list[bytes]
    checkpoint: Checkpoint
    signatures: str


def _parse(body: bytes) -> _Request | None:
    try:
        if match := _REQUEST.fullmatch(body.decode()):
            return _Request(int(match[1]), list(map(from_base64, match[2].split())), *read_checkpoint(match[3]))
    except (ValueError, BadEvidence):
        pass
    return None


def _fault(request: _Request, log: Log) -> tuple[HTTPStatus, str] | None:
    """Of a request that the log has signed. The status follows the protocol, and the reason says what it shows."""
    new = request.checkpoint
    shown = "rollback" if new.size < log.size else "fork" if new.size == log.size and new.root != log.root else None
    if request.old_size > new.size:
        return HTTPStatus.BAD_REQUEST, shown or "old-size-too-large"
    if request.old_size != log.size:
        return HTTPStatus.CONFLICT, shown or "old-size-out-of-date"
    if log.size:
        extends = merkle.check_consistency(log.size, log.root, new.size, new.root, request.proof)
    else:
        extends = not request.proof
    return None if extends and not shown else (HTTPStatus.UNPROCESSABLE_ENTITY, shown or "bad-proof")


def add_checkpoint(state: State, body: bytes) -> Answer:
    """Comparing and storing are one step, and no cosignature leaves before that is durable."""
    request = _parse(body)
    with state.transaction() as transaction:
        log = next(iter(transaction.logs(request.checkpoint.origin)), None) if request else None
        signed = None
        if not request:
            status, reason = HTTPStatus.BAD_REQUEST, "malformed"
        elif not log:
            status, reason = HTTPStatus.NOT_FOUND, "unknown-log"
        elif not request.checkpoint.is_signed_in(request.signatures, log.keys):
            status, reason = HTTPStatus.FORBIDDEN, "bad-signature"
        else:
            signed = request.checkpoint
            own = "".join(key.line(made) for key in log.keys for made in key.signatures_in(request.signatures)[:1])
            if not (fault := _fault(request, log)):
                line = signed.cosign(state.signer, state.name, int(time.time()))
                transaction.advance(signed, f"{signed.text}\n{own}{line}")
                return Answer(HTTPStatus.OK, line)
            status, reason = fault
            # Without strangers' lines, which could crowd the log's own out of what is kept.
            body = body[: body.rindex(b"\n\n") + 2] + own.encode()
        origin, kept = request.checkpoint.origin[:200] if request else "", body.decode(errors="replace")
        refusal = Refusal(
            clock.now(), origin, reason, status, kept if signed else kept[:_KEPT_CHARACTERS], log.note if log else ""
        )
        transaction.keep(refusal, signed)
    if log and status == HTTPStatus.CONFLICT:
        return Answer(status, f"{log.size}\n", "text/x.tlog.size")
    return Answer(status, f"{reason}\n")
