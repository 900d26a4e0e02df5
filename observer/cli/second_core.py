"""A long window's replay in a process of its own, while the verifier checks all else."""

import fcntl
import gc
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO

import msgspec

from journal.entries import Change
from journal.errors import BadEvidence, ObserverError
from journal.tree.nodes import StoredNode
from journal.tree.replay import Replay, Replaying, Step, replaying_here

# Below this, starting Python costs more than it saves.
_MIN_RECORDS = 8000
_PIPE_BYTES, _BUFFER_BYTES = 1 << 20, 1 << 16


class _Event(msgspec.Struct, gc=False):
    changes: tuple[Change, ...] = ()


class _Record(msgspec.Struct, gc=False):
    """The verifier has found these bytes canonical, so they can be read in only one way."""

    seq: int
    root: str
    event: _Event

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.event.changes


class _Elsewhere:
    def __init__(self, requests: IO[bytes], answer: IO[bytes]) -> None:
        self._requests, self._answer = requests, answer

    def send(self, line: bytes) -> None:
        try:
            self._requests.write(line + b"\n")
        except BrokenPipeError:
            self.finish()
            raise

    def follow(self, step: Step, data: bytes) -> None:
        self.send(data)

    def finish(self) -> tuple[str, int]:
        with suppress(BrokenPipeError):
            self._requests.close()
        if not (said := self._answer.read()):
            raise ObserverError("the process that recomputes the roots ended without an answer")
        answer: tuple[str, int] | str = msgspec.json.decode(said, type=tuple[str, int] | str)
        if isinstance(answer, str):
            raise BadEvidence(answer)
        return answer


def replaying(before_root: str, nodes: Iterable[StoredNode], records: int) -> AbstractContextManager[Replaying]:
    pays = records >= _MIN_RECORDS and len(os.sched_getaffinity(0)) > 1
    return elsewhere(before_root, nodes) if pays else replaying_here(before_root, nodes, records)


@contextmanager
def elsewhere(before_root: str, nodes: Iterable[StoredNode]) -> Iterator[Replaying]:
    from subprocess import PIPE, Popen

    # -P: a folder named `observer` in the checkout must not take the place of ours.
    with Popen(
        [sys.executable, "-P", "-m", __name__], _BUFFER_BYTES, stdin=PIPE, stdout=PIPE, process_group=0
    ) as process:
        assert process.stdin and process.stdout
        with suppress(OSError):
            fcntl.fcntl(process.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            replay = _Elsewhere(process.stdin, process.stdout)
            replay.send(msgspec.json.encode((before_root, list(nodes))))
            yield replay
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.stdin.close()


def _answer(lines: IO[bytes]) -> tuple[str, int] | str:
    try:
        replay = Replay(*msgspec.json.decode(next(lines), type=tuple[str, list[StoredNode]]))
        for record in map(msgspec.json.Decoder(_Record).decode, lines):
            replay.follow(record, b"")
    except BadEvidence as error:
        return str(error)
    return replay.finish()


if __name__ == "__main__":
    gc.disable()
    # These mean that the verifier was killed, and nobody waits for an answer.
    with suppress(msgspec.DecodeError, StopIteration, BrokenPipeError):
        with open(0, "rb", _BUFFER_BYTES) as given:
            answer = _answer(given)
        with open(1, "wb") as output:
            output.write(msgspec.json.encode(answer))
