"""Driving the installed command against a real broker."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

from broker.protocol.address import short_address
from isolation.processes import has_exited
from journal.libc import pidfd_open, pidfd_send_signal
from observer import Client
from observer.cli.main import main
from tests.support.reference import root_of

OBSERVER = str(Path(sys.executable).with_name("observer"))
_END = "--end--"
# What nearly every test asks in passing. Other users' sites, and direct calls, start a process for these too.
_ASKED_IN_PASSING = ("admit", "broker", "declare", "export", "log", "show", "trust", "verify")
# Most systems let everybody open /dev/fuse. This gives the command such a device, and leaves the host's as it is.
_OPEN_FUSE = "mount -t tmpfs fuse /mnt; mknod -m 666 /mnt/fuse c 10 229; mount --bind /mnt/fuse /dev/fuse"


def wait_for(condition, seconds=30, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def kill(pid):
    pidfd = pidfd_open(pid)
    pidfd_send_signal(pidfd, signal.SIGKILL)
    assert has_exited(pidfd, 60)
    os.close(pidfd)


class Site:
    def __init__(self, folder, command=OBSERVER, uid=None):
        self.out = folder
        self.home = folder / "state"
        self.workspace = folder / "work"
        self.workspace.mkdir(exist_ok=True)
        (folder / "home").mkdir(exist_ok=True)
        self.command = command
        self.uid = uid
        # Shell commands for root to run first, in a mount namespace of the command's own.
        self.preparation = _OPEN_FUSE if uid else ""
        self.env = {
            "PATH": f"{Path(command).parent}:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
            "OBSERVER_HOME": str(self.home),
            **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
        }

    def as_user(self, *command):
        if self.uid:
            command = ("setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups", *command)
        return (
            ["unshare", "-m", "sh", "-ec", f'{self.preparation}; exec "$@"', "sh", *command]
            if self.preparation
            else command
        )

    def close(self):
        with suppress(subprocess.SubprocessError):
            self.query("broker", "stop", status=None, cwd=self.out)

    def start(self, *arguments, cwd=None, env=None, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = self.as_user(self.command, *map(os.fspath, arguments))
        return subprocess.Popen(command, cwd=cwd or self.workspace, env=self.env | (env or {}), **streams)

    def __call__(self, *arguments, stdin=b"", status=0, **options):
        """Run `observer`, and check its exit status unless that is None."""
        process = self.start(*arguments, **options)
        out, err = (data.decode(errors="replace") if data else "" for data in process.communicate(stdin, timeout=200))
        assert "Traceback" not in err or arguments[0] == "run", err
        assert status in (None, process.returncode), (process.returncode, out, err)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def in_process(self, *arguments, status=0, cwd=None):
        """The same as a call, without a start of Python."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            chdir(cwd or self.workspace),
            patch.dict(os.environ, self.env, clear=True),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            code = main([*map(os.fspath, arguments)])
        done = subprocess.CompletedProcess(arguments, code, *(s.buffer.getvalue().decode() for s in (out, err)))
        assert status in (None, code), done
        return done

    def needs_process(self, arguments, options):
        return (
            list(self.as_user(self.command)) != [OBSERVER]
            or options.keys() - {"status", "cwd"}
            or {"--", "--format"} & set(arguments)
            or threading.current_thread() is not threading.main_thread()
        )

    def query(self, *arguments, **options):
        """A command that a test needs for its result only."""
        if arguments[0] in _ASKED_IN_PASSING and not self.needs_process(arguments, options):
            return self.in_process(*arguments, **options)
        return self(*arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.query(*arguments, "--json", **options).stdout)

    def run(self, script, *options, **keywords):
        return self("run", "--read-only", *options, "--", "sh", "-c", script, **keywords)

    def agent(self, script, *options, **keywords):
        """A run with the view. Its shell ends at the first failure."""
        return self("run", *options, "--", "sh", "-ec", script, **keywords)

    @contextmanager
    def shell(self, *options):
        """A run with the view, as a function that gives its shell one command and returns all that it printed."""
        process = self.start("run", *options, "--", "sh")

        def ask(command):
            process.stdin.write(f"{{ {command}\n}} 2>&1 </dev/null; echo; echo {_END}\n".encode())
            process.stdin.flush()
            lines = []
            while (line := process.stdout.readline().decode()) != f"{_END}\n":
                assert line, process.stderr.read()
                lines.append(line)
            return "".join(lines).strip()

        try:
            ask("true")
            yield ask
        finally:
            ask.summary = process.communicate(timeout=60)[1].decode()
            ask.status = process.returncode

    def admit(self, policy=""):
        """Verify the latest run against the real tree, and admit it under the default policy, or this one."""
        assert self.verify()["after_root"] == root_of(self.workspace)
        (self.out / "policy.toml").write_text(policy)
        store = self.store(f"{os.urandom(4).hex()}.db")
        self.query("admit", self.out / "bundle", "--store", store, "--policy", self.out / "policy.toml")

    def denials(self):
        return [(row["reason"], row["path"]) for row in self.json("show")["changes"] if row["outcome"] == "denied"]

    @contextmanager
    def held_run(self, before="true", after="true", options=()):
        """A run whose agent waits between two scripts for as long as the block lasts."""
        script = f"{before}; echo ready; read -r _; {after}"
        process = self.start("run", "--read-only", *options, "--", "sh", "-c", script)
        assert process.stdout.readline() == b"ready\n", process.stderr.read()
        try:
            yield process
        finally:
            process.out, process.err = (data.decode() for data in process.communicate(b"\n", timeout=60))

    def host(self, script):
        """A person's own commands in the workspace."""
        options = {"cwd": self.workspace, "env": self.env, "check": True, "capture_output": True, "text": True}
        return subprocess.run(self.as_user("sh", "-ec", script), **options).stdout  # noqa: PLW1510

    def client(self):
        return Client()

    def socket(self):
        self.query("trust")
        connection = socket.socket(socket.AF_UNIX)
        with short_address(str(self.home / "broker.sock")) as address:
            connection.connect(address)
        return connection

    def broker_pid(self):
        return self.json("broker", "status")["pid"]

    def kill_broker(self):
        kill(self.broker_pid())

    def journal_file(self):
        (path,) = self.home.glob("workspaces/" + "?" * 32 + "/journal/*.frames")
        return path

    def save(self, name, *arguments):
        path = self.out / name
        path.write_text(self.query(*arguments).stdout)
        return path

    def trust(self):
        return self.save("trust.json", "trust")

    def export(self, *arguments, name="bundle"):
        self.query("export", *arguments, "-o", self.out / name)
        return self.out / name

    def verify(self, *interval, status=0):
        return self.json("verify", self.export(*interval), "--trust", self.trust(), status=status)

    def store(self, name="store.db"):
        self.query("admit", "--init", "--store", self.out / name, "--trust", self.trust())
        return self.out / name

    def rows(self, *interval):
        return [(row["outcome"], row["op"], row["path"]) for row in self.json("show", *interval)["changes"]]

    def gaps(self, *interval):
        return {gap["reason"]: gap["paths"] for gap in self.json("show", *interval)["gaps"]}
