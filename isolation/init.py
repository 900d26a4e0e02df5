"""A sandbox's first process: `init.py TERMINAL FOLDER COMMAND...`. It runs alone, with the standard library only.

It waits at the gate until the launcher says go: bubblewrap's own --block-fd would also open when the launcher dies. It
then does for the agent what a shell does for a job, and tells the launcher when that job stops.
"""

# `signal` would load `enum`, which takes as long as starting Python.
import _signal as signal  # type: ignore[import-not-found]
import fcntl
import os
import select
import sys
import termios

GATE_FD = 3
READY, GO, STOPPED = b"R", b"G", b"T"
# Further variables, which bubblewrap must not get: it starts on the host.
VARIABLES = "/run/observer/variables"
_CANNOT_START = 126


def _start(command: list[str], folder: str, has_terminal: bool) -> int:
    # Python adds to its own environment. The agent gets the one that was given.
    environment: dict[bytes, bytes] = {}
    for source in filter(os.path.exists, ("/proc/self/environ", VARIABLES)):
        with open(source, "rb") as file:
            environment.update(setting.partition(b"=")[::2] for setting in file.read().split(b"\0") if setting)
    environment[b"PWD"] = os.fsencode(folder)
    if agent := os.fork():
        return agent
    try:
        os.setpgid(0, 0)
        if has_terminal:
            os.tcsetpgrp(0, os.getpid())
        for number in (signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        os.execve(command[0], command, environment)
    except OSError as error:
        os.write(2, os.fsencode(f"observer: cannot start {command[0]}: {error.strerror}\n"))
    finally:
        os._exit(_CANNOT_START)


def main(terminal: str, folder: str, *command: str) -> int:
    os.set_inheritable(GATE_FD, False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    # A session of its own has no way to the user's terminal.
    os.setsid()
    if terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.write(GATE_FD, READY)
    if os.read(GATE_FD, 1) != GO:
        return _CANNOT_START

    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    agent = _start(list(command), folder, bool(terminal))
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == agent and os.WIFSTOPPED(status):
            os.write(GATE_FD, STOPPED)
        elif pid == agent:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        elif not pid and GATE_FD in select.select([GATE_FD, woken], [], [])[0]:
            if not (signals := os.read(GATE_FD, 1)):
                return _CANNOT_START
            try:
                os.killpg(os.getpgid(agent), signals[0])
            except OSError:
                continue
        elif not pid:
            os.read(woken, 4096)


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
