"""Where a long answer goes: through a pager and in colour on a terminal, and as plain text anywhere else."""

import os
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from journal.paths import STRAY_BYTE
from observer.cli.output import inert
from observer.cli.progress import Working

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}

# A text, or a text and its style.
Piece = str | tuple[str, str]


def inert_bytes(line: bytes) -> str:
    """One line of a file, without its end. Tabs stay."""
    text = STRAY_BYTE.sub(lambda stray: f"\\x{ord(stray[0]) & 0xFF:02x}", line.decode(errors="surrogateescape"))
    return "\t".join(map(inert, text.removesuffix("\n").split("\t")))


class Screen:
    def __init__(self, file: BinaryIO, *, is_terminal: bool, has_colour: bool) -> None:
        self._file, self._has_colour = file, has_colour
        # Colour is for eyes, wherever it goes.
        self.is_for_a_person = is_terminal or has_colour

    def _styled(self, text: str, style: str) -> bytes:
        data = text.encode(sys.stdout.encoding, "backslashreplace")
        return b"\x1b[%dm%s\x1b[m" % (_STYLES[style], data) if style and data and self._has_colour else data

    def say(self, *pieces: Piece) -> None:
        pairs = ((piece, "") if isinstance(piece, str) else piece for piece in pieces)
        self._file.write(b"".join(self._styled(inert(text), style) for text, style in pairs) + b"\n")

    def quote(self, line: bytes, style: str = "", *lead: Piece) -> None:
        """A line of a file. A program gets its exact bytes."""
        pairs = ((piece, "") if isinstance(piece, str) else piece for piece in lead)
        self._file.write(b"".join(self._styled(inert(text), style) for text, style in pairs))
        exact = line if line.endswith(b"\n") else line + b"\n"
        self._file.write(self._styled(inert_bytes(line), style) + b"\n" if self.is_for_a_person else exact)

    def flush(self) -> None:
        self._file.flush()


def _pager() -> list[str] | None:
    from isolation.programs import host_program

    with suppress(ValueError):
        words = shlex.split(os.environ.get("OBSERVER_PAGER", os.environ.get("PAGER", "less")))
        # Never one that an agent could have put into a project's own folder on the PATH.
        if words and (program := words[0] if os.path.isabs(words[0]) else host_program(words[0], [os.getcwd()])):
            return [program, *words[1:]] if os.access(program, os.X_OK) else None
    return None


@contextmanager
def screen_for(arguments: Namespace, *, paged: bool = True) -> Iterator[Screen]:
    Working.end()
    is_terminal = sys.stdout.isatty()
    wants_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    has_colour = arguments.color == "always" or (arguments.color == "auto" and wants_colour)
    pager = _pager() if is_terminal and paged and not arguments.no_pager else None
    if not pager:
        yield Screen(sys.stdout.buffer, is_terminal=is_terminal, has_colour=has_colour)
        return
    import subprocess

    with subprocess.Popen(pager, stdin=subprocess.PIPE, env={"LESS": "FRX", "LV": "-c", **os.environ}) as process:
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:
                yield Screen(process.stdin, is_terminal=True, has_colour=has_colour)  # type: ignore[arg-type]
        finally:
            # The pager has the terminal until it ends, and Ctrl-C is its own key.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
