"""Asking git questions so that nothing in a repository can make it run a program."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from isolation.programs import host_program
from journal.errors import WrongCall

_OPTIONS = ("--no-replace-objects", "-c", "safe.directory=*", "-c", "core.fsmonitor=")
# No settings or attributes of this machine's, and no grafts. A partial clone would fetch what it lacks, by a program
# that its settings name, so fetching is off and, for a git too old to know that, every protocol.
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_GRAFT_FILE": f"{os.devnull}/none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "1",
}


class Conversation:
    def __init__(self, process: "subprocess.Popen[bytes]", complaints: IO[bytes], folder: str) -> None:
        assert process.stdin and process.stdout
        self._questions, self._answers = process.stdin, process.stdout
        self._complaints, self._folder = complaints, folder

    def ask(self, question: bytes) -> None:
        # If git has ended, reading its answer says why.
        with suppress(BrokenPipeError):
            self._questions.write(question)
            self._questions.flush()

    def line(self) -> bytes:
        return self._answers.readline() or self.read(1)

    def read(self, size: int) -> bytes:
        data = self._answers.read(size)
        if len(data) < size:
            self._complaints.seek(0)
            complaint = " ".join(os.fsdecode(self._complaints.read(1000)).split())
            raise WrongCall(f"git cannot read {self._folder}: {complaint or 'it ended early'}")
        return data

    def field(self) -> bytes:
        return b"".join(iter(lambda: self.read(1), b"\0"))


@contextmanager
def conversation(folder: str, *arguments: str) -> Iterator[Conversation]:
    git = host_program("git", [os.path.realpath(folder)])
    if git is None:
        raise WrongCall("comparing commits needs git: install it")
    command, pipe = [git, "-C", folder, *_OPTIONS, *arguments], subprocess.PIPE
    with tempfile.TemporaryFile() as complaints:
        process = subprocess.Popen(command, env=_ENVIRONMENT, stdin=pipe, stdout=pipe, stderr=complaints)
        try:
            yield Conversation(process, complaints, folder)
        finally:
            process.kill()
            process.communicate()
