"""Standard streams for a sandbox.

An interactive terminal is relayed. Pipes and sockets pass as they are.
 A file is relayed through a pipe: with its descriptor, the agent could
reopen it for writing by way of `/proc/self/fd`.
"""

import os
import stat
import threading
from contextlib import suppress

from isolation.terminal import Terminal, is_interactive
from journal.errors import WrongCall

_RELAY_BYTES = 1 << 16


class Streams:
    def __init__(self) -> None:
        # Stream number -> the descriptor that the sandbox gets in its place.
        self.replaced: dict[int, int] = {}
        self._relays: list[tuple[int, int, int]] = []
        self._output: list[threading.Thread] = []
        self.terminal = Terminal() if is_interactive() else None
        for stream in (0, 1, 2):
            if self.terminal and os.isatty(stream):
                self.replaced[stream] = self.terminal.inner
                continue
            status = os.fstat(stream)
            if stat.S_ISDIR(status.st_mode):
                raise WrongCall("a standard stream is a folder")
            if not stat.S_ISREG(status.st_mode) and not stat.S_ISBLK(status.st_mode):
                continue
            if stream == 2 and 1 in self.replaced and os.path.samestat(status, os.fstat(1)):
                self.replaced[2] = self.replaced[1]
                continue
            read_end, write_end = os.pipe()
            self.replaced[stream] = write_end if stream else read_end
            self._relays.append((read_end, stream, read_end) if stream else (0, write_end, write_end))

    def start(self) -> None:
        """Call it once the sandbox holds its ends."""
        # The inner terminal stays open here, so that reading the outer one never fails before its last byte.
        for fd in set(self.replaced.values()) - {self.terminal.inner if self.terminal else -1}:
            os.close(fd)
        for source, target, own_end in self._relays:
            relay = threading.Thread(target=_relay, args=(source, target, own_end), daemon=True)
            relay.start()
            if source:
                self._output.append(relay)

    def finish(self) -> None:
        for relay in self._output:
            relay.join()


def _relay(source: int, target: int, own_end: int) -> None:
    with suppress(OSError), open(target, "wb", closefd=False) as sink:
        while data := os.read(source, _RELAY_BYTES):
            sink.write(data)
            sink.flush()
    os.close(own_end)
