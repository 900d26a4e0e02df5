"""Releasing an agent at its sandbox's gate, and relaying signals and the terminal until it ends."""

import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

from isolation import init
from isolation.terminal import Terminal

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH, signal.SIGTSTP)


class Relay:
    def __init__(self, gate: socket.socket, terminal: Terminal | None) -> None:
        self._gate, self._terminal = gate, terminal

    def run(self, meanwhile: Callable[[], None] | None = None) -> None:
        """`meanwhile` is called at least once a second."""
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        handlers = {number: signal.signal(number, lambda *_: None) for number in _FORWARDED}
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        terminal = self._terminal
        try:
            if terminal:
                terminal.take()
            self._gate.send(init.GO)
            self._relay(signals, meanwhile)
        finally:
            if terminal:
                terminal.give_back()
            signal.set_wakeup_fd(-1)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _relay(self, signals: int, meanwhile: Callable[[], None] | None) -> None:
        terminal, gate, was_asked_to_stop = self._terminal, self._gate.fileno(), False
        while True:
            reading, writing = [gate, signals], []
            if terminal:
                reading += [terminal.outer, *([0] if terminal.is_open and not terminal.typed else [])]
                writing += [terminal.outer] if terminal.typed else []
            readable, writable, _ = select.select(reading, writing, [], 1 if meanwhile else None)
            if meanwhile:
                meanwhile()
            if terminal:
                for fd, ready, relay in (
                    (0, readable, terminal.read_keys),
                    (terminal.outer, writable, terminal.pass_keys),
                    (terminal.outer, readable, terminal.show_output),
                ):
                    if fd in ready:
                        relay()
            for number in os.read(signals, 64) if signals in readable else ():
                was_asked_to_stop |= number == signal.SIGTSTP
                if terminal and number == signal.SIGWINCH:
                    terminal.resize()
                else:
                    self._signal(number)
            if gate in readable:
                try:
                    if self._gate.recv(1) != init.STOPPED:
                        return
                except ConnectionError:
                    return
                if terminal or was_asked_to_stop:
                    was_asked_to_stop = False
                    self._stop_along()

    def _signal(self, number: int) -> None:
        with suppress(ConnectionError):
            self._gate.send(bytes([number]), socket.MSG_NOSIGNAL)

    def _stop_along(self) -> None:
        """The agent has stopped, so the user's shell must see this command stop too."""
        terminal = self._terminal
        if terminal:
            terminal.give_back()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(0 if terminal else os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        if terminal:
            terminal.take()
        self._signal(signal.SIGCONT)
