"""Frames come out the same however they arrive, and the keeper accepts or refuses whatever request decodes."""

import msgspec
from msgspec.structs import replace

from broker.keeper.commit import Submission
from broker.keeper.opening import Opening
from broker.protocol.framing import FrameBuffer, ProtocolError, frame
from broker.protocol.message import Message
from broker.protocol.operations import Chmod, Link, Mkdir, Remove, Rename, Special, Touch, Write
from broker.protocol.replies import Result
from broker.protocol.requests import Open, Submit
from fuzz.scratch import scratch_rig
from journal.authority import Policy
from journal.errors import Denied, WrongCall
from journal.storage.contents import Incoming
from tests.support.rig import PEER

_decode = msgspec.json.Decoder(Message).decode


def seeds():
    policy = Policy(scope=("d",), deny=("*.key", "d/[a-c]?"), hide=("**/x",), max_bytes=100, lifetime=1000)
    operations = (
        Write("d/f", 0o644, "absent", "-1000000000000000000"), Rename("a", "d/e/b"), Remove("d", True),
        Mkdir("m", 0o700), Link("l", "../t"), Chmod("a", 0o600),
        Touch("a", "9000000000000000000"), Special("s\0ff", "fifo", 0o600),
    )  # fmt: skip
    messages = [Open("/w", "name", policy), Submit(operations[:3], "id"), *(Submit((each,)) for each in operations)]
    return [frame(msgspec.json.encode(message)) for message in messages]


def _frames(pieces):
    buffer, payloads = FrameBuffer(), []
    try:
        for piece in pieces:
            buffer.feed(piece)
            while (payload := buffer.pop()) is not None:
                payloads.append(payload)
    except ProtocolError:
        payloads.append(None)
    return payloads


def check(data):
    assert _frames([data]) == _frames(data[at : at + 3] for at in range(0, len(data), 3))
    try:
        # Whatever the length says: else no change of length would get past the framing.
        message = _decode(data[4:])
    except (ValueError, RecursionError):
        return
    if isinstance(message, Open | Submit):
        with scratch_rig() as rig:
            (_open if isinstance(message, Open) else _submit)(rig, message)


def _open(rig, request):
    try:
        request = replace(request, workspace=str(rig.tree), launch=None)
        rig.interval = rig.workspace.open(Opening(request, PEER, "personal")).id
    except WrongCall:
        return
    assert isinstance(rig.submit(("d/a1", b"bytes"), Rename("d", "e")), Result | Denied)
    rig.seal()


def _submit(rig, request):
    contents = [Incoming.of(rig.home.spool, b"bytes") for each in request.operations if isinstance(each, Write)]
    submission = Submission(rig.open().interval, PEER, request.id, request.operations, contents)
    rig.workspace.commit([submission])
    assert isinstance(submission.answer, Result | Denied), submission.answer
    assert rig.seal().status == "complete"
