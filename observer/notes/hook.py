"""From a hook's standard input to the broker. It runs after each tool call, so it does without msgspec and Client."""

import json
import signal
import socket
import sys
from typing import NoReturn

from broker.protocol.framing import VERSION, FrameBuffer, frame
from broker.protocol.note_terms import MAX_NOTE_BYTES
from journal.errors import Busy, Refused, Unreachable, WrongCall
from observer.client.dialing import dial
from observer.client.places import absolute, find_workspace
from observer.notes import harnesses, labels
from observer.notes.harnesses import Json

MAX_CALL_BYTES = 64 << 20
DEADLINE_SECONDS = 2


def _give_up(*_: object) -> NoReturn:
    raise Busy(f"the hook's input or the broker took over {DEADLINE_SECONDS} s")


def pass_on() -> Json:
    """Gives the broker's answer."""
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(DEADLINE_SECONDS)
    try:
        request = _request(_read_call())
        with dial(None, start=False) as connection:
            # The broker must have seen who calls: a request from a process that is gone is recorded as denied.
            _ask(connection, b'{"type": "hello", "version": %d}' % VERSION)
            return _ask(connection, request)
    finally:
        signal.alarm(0)


def _read_call() -> Json:
    data = sys.stdin.buffer.read(MAX_CALL_BYTES + 1)
    if len(data) > MAX_CALL_BYTES:
        # The harness must not meet a closed pipe.
        while sys.stdin.buffer.read(1 << 20):
            pass
        raise WrongCall(f"the hook's input is larger than {MAX_CALL_BYTES >> 20} MiB")
    try:
        call = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise WrongCall(f"the hook's input is not JSON: {error}") from None
    if not isinstance(call, dict):
        raise WrongCall("the hook's input is not a JSON object")
    return call


def _request(call: Json) -> bytes:
    note = harnesses.note_of(call)
    if note is None:
        raise WrongCall("this hook_event_name makes no note: call the hook after a tool, or when a session starts")
    body = {
        "note": note | labels.from_environment(),
        "input": harnesses.input_of(call),
        "workspace": find_workspace(absolute(harnesses.folder_of(call))),
        # The same settings call the hook outside any run, where it must not speak for an earlier one.
        "only_open": True,
    }
    # Half of a surrogate pair would make the whole request malformed.
    request = json.dumps({"type": "note", "body": body}, ensure_ascii=False).encode(errors="replace")
    if len(request) > MAX_NOTE_BYTES:
        raise WrongCall(f"the note would be larger than {MAX_NOTE_BYTES} bytes")
    return request


def _ask(connection: socket.socket, request: bytes) -> Json:
    connection.sendall(frame(request))
    frames = FrameBuffer()
    while (payload := frames.pop()) is None:
        if not (received := connection.recv(4096)):
            raise Unreachable("the broker went away before it answered")
        frames.feed(received)
    reply: dict[str, Json] = json.loads(payload)
    if "error" in reply:
        raise Refused(reply["error"]["message"])
    return reply["ok"]
