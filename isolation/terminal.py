"""The user's terminal, relayed to one of the sandbox's own. The agent never holds the real one."""

import fcntl
import os
import termios
import tty
from contextlib import suppress

_RELAY_BYTES = 1 << 16


def is_interactive() -> bool:
    """In a pipeline or in the background, the terminal is not this command's to take over."""
    try:
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class Terminal:
    def __init__(self) -> None:
        self.outer, self.inner = os.openpty()
        self._settings = termios.tcgetattr(0)
        termios.tcsetattr(self.inner, termios.TCSANOW, self._settings)
        os.set_blocking(self.outer, False)
        self.resize()
        self.typed = b""
        self.is_open = True

    def resize(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self.outer, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    def take(self) -> None:
        """From here on every key, Ctrl-C and Ctrl-Z too, is the inner terminal's to interpret."""
        with suppress(termios.error):
            tty.setraw(0, termios.TCSADRAIN)
        self.resize()

    def give_back(self) -> None:
        while self.show_output():
            pass
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, self._settings)

    def read_keys(self) -> None:
        try:
            self.typed = os.read(0, _RELAY_BYTES)
        except OSError:
            self.typed = b""
        self.is_open = bool(self.typed)

    def pass_keys(self) -> None:
        with suppress(BlockingIOError):
            self.typed = self.typed[os.write(self.outer, self.typed) :]

    def show_output(self) -> bool:
        try:
            data = os.read(self.outer, _RELAY_BYTES)
            with open(1, "wb", closefd=False) as screen:
                screen.write(data)
        except OSError:
            return False
        return bool(data)
