"""S2: a run under a real shell on a real terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios

import pytest

from tests.support.site import wait_for

AGENT = """
import fcntl, os, signal, sys, termios, tty
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %d %d " % tuple(os.get_terminal_size())))
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"x")
except PermissionError:
    print("no injection on", os.isatty(os.open("/dev/tty", os.O_RDWR)))
try:
    for line in sys.stdin:
        open("typed", "a").write(line)
        print("got", line.upper().strip())
except KeyboardInterrupt:
    tty.setraw(0)
    sys.exit(42)
"""


class Screen:
    def __init__(self, site):
        self.outer, self.inner = os.openpty()
        self.resize(80, 24)
        # Under nohup, a hang-up would be ignored all the way down.
        command = site.as_user("env", "--default-signal=HUP", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.inner)
        self.shell = subprocess.Popen(command, cwd=site.workspace, env=site.env | {"PS1": "prompt> "}, **streams)
        self.unread = ""
        self.expect("prompt> ")

    def resize(self, columns, rows):
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys, *expected):
        os.write(self.outer, keys.encode())
        self.expect(*expected)

    def expect(self, *texts):
        for text in texts:
            while text not in self.unread:
                assert select.select([self.outer], [], [], 30)[0], (text, self.unread)
                self.unread += os.read(self.outer, 4096).decode()
            self.unread = self.unread.partition(text)[2]


@pytest.fixture
def screen(site):
    screen = Screen(site)
    yield screen
    os.close(screen.outer)
    os.close(screen.inner)
    screen.shell.wait()


def test_s2_resize_suspend_resume_and_interrupt(site, screen):
    (site.workspace / "agent.py").write_text(AGENT)
    settings = termios.tcgetattr(screen.inner)
    screen.type("observer run -- python agent.py\n", "no injection on True")
    screen.type("one\n", "got ONE")
    screen.resize(100, 40)
    screen.expect("size 100 40")
    screen.type("\x1a", "Stopped", "prompt> ")
    assert termios.tcgetattr(screen.inner) == settings
    screen.type("fg\n", "agent.py")
    wait_for(lambda: termios.tcgetattr(screen.inner) != settings)
    screen.type("two\n", "got TWO")
    screen.type("\x03", "observer: sealed", "prompt> ")
    screen.type("echo status $?\n", "status 42")
    assert termios.tcgetattr(screen.inner) == settings
    assert site.host("cat typed; grep -c fuse.observer /proc/mounts || true") == "one\ntwo\n0\n"
    assert subprocess.run(["pgrep", "-f", f"{site.workspace} .*agent.py"], check=False).returncode == 1
    site.admit()


def test_a_shell_inside_has_job_control(site, screen):
    screen.type("observer run --env 'PS1=in$((1+1))> ' -- bash --norc\n", "in2> ")
    screen.type("sh -c 'echo $((40+2)); exec sleep 99'\n", "42")
    screen.type("\x1a", "Stopped", "in2> ")
    screen.type("kill -9 %1; wait; exit 3\n")
    screen.type("exit 3\n", "observer: sealed")


def test_in_a_pipeline_the_agent_stops_and_goes_on_with_the_job(site, screen):
    # Not dash: it cannot stop while it waits for a child of vfork that was stopped first.
    screen.type("observer run -- bash -c 'echo $((40+2)); while [ ! -e go ]; do sleep 0.05; done' | cat\n", "42")
    screen.type("\x1a", "Stopped", "prompt> ")
    screen.type("touch go; fg\n", "observer: sealed")


def test_a_closed_terminal_ends_the_run_and_seals_it(site):
    screen = Screen(site)
    screen.type("observer run -- sh -c 'echo $((40+2)) > f; cat f; sleep 99'\n", "42")
    os.close(screen.outer)
    os.close(screen.inner)
    screen.shell.wait()
    wait_for(lambda: site.json("show")["status"] == "complete")
    assert (site.workspace / "f").read_text() == "42\n"
