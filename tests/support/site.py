"""Driving the installed command against a real broker."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from broker.protocol.address import short_address
from observer import Client

OBSERVER = str(Path(sys.executable).with_name("observer"))


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def kill(pid):
    pidfd = os.pidfd_open(pid)
    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    select.select([pidfd], [], [])
    os.close(pidfd)


class Site:
    def __init__(self, folder, command=OBSERVER, uid=None):
        self.out = folder
        self.home = folder / "state"
        self.workspace = folder / "work"
        self.workspace.mkdir(exist_ok=True)
        (folder / "home").mkdir(exist_ok=True)
        self.command = command
        self.identity = {"user": uid, "group": uid, "extra_groups": []} if uid else {}
        self.env = {
            "PATH": f"{Path(command).parent}:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
            "OBSERVER_HOME": str(self.home),
            **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
        }

    def close(self):
        with suppress(subprocess.SubprocessError):
            self("broker", "stop", status=None, cwd=self.out)

    def start(self, *arguments, cwd=None, env=None, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [self.command, *map(os.fspath, arguments)]
        return subprocess.Popen(
            command, cwd=cwd or self.workspace, env=self.env | (env or {}), **self.identity, **streams
        )

    def __call__(self, *arguments, stdin=b"", status=0, **options):
        """Run `observer`, and check its exit status unless that is None."""
        process = self.start(*arguments, **options)
        out, err = (data.decode(errors="replace") if data else "" for data in process.communicate(stdin, timeout=200))
        assert "Traceback" not in err or arguments[0] == "run", err
        assert status in (None, process.returncode), (process.returncode, out, err)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def run(self, script, *options, **keywords):
        return self("run", "--read-only", *options, "--", "sh", "-c", script, **keywords)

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
        return subprocess.run(["sh", "-ec", script], **options, **self.identity).stdout  # noqa: PLW1510

    def client(self):
        return Client()

    def socket(self):
        self("trust")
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
        path.write_text(self(*arguments).stdout)
        return path

    def trust(self):
        return self.save("trust.json", "trust")

    def export(self, *arguments, name="bundle"):
        self("export", *arguments, "-o", self.out / name)
        return self.out / name

    def verify(self, *interval, status=0):
        return self.json("verify", self.export(*interval), "--trust", self.trust(), status=status)

    def store(self, name="store.db"):
        self("admit", "--init", "--store", self.out / name, "--trust", self.trust())
        return self.out / name

    def rows(self, *interval):
        return [(row["outcome"], row["op"], row["path"]) for row in self.json("show", *interval)["changes"]]

    def gaps(self, *interval):
        return {gap["reason"]: gap["paths"] for gap in self.json("show", *interval)["gaps"]}
