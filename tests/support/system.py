"""The system broker without systemd: a keeper under its own uid, and a spawner started for each connection."""

import json
import os
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.installs import chown
from tests.support.site import Site, wait_for

BROKER, FIRST, SECOND, TEAM, NO_ACCOUNT = 61020, 61021, 61022, 61030, 61040
_ACCOUNTS = {"broker": BROKER, "first": FIRST, "second": SECOND}
_CAPABILITIES = ("--inh-caps=+setuid,+setgid", "--ambient-caps=+setuid,+setgid")


class System:
    """The accounts exist only in the mount namespaces of these processes."""

    def __init__(self, folder, command):
        self.folder, self.command = folder, command
        self.run, self.home, self.log = folder / "run", folder / "run/state", folder / "log"
        self.socket, self.spawner = self.run / "broker.sock", self.run / "spawner.sock"
        self.configuration = folder / "broker.toml"
        self.configuration.write_text("")
        (folder / "passwd").write_text("".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in _ACCOUNTS.items()))
        (folder / "group").write_text(f"team:x:{TEAM}:first,second\n")
        self.run.mkdir()
        chown(self.run, BROKER)
        self._workers = []
        self._listening = socket.create_server(str(self.spawner), family=socket.AF_UNIX)
        os.chmod(self.spawner, 0o666)
        self._spawning = threading.Thread(target=self._spawn_all)
        self._spawning.start()
        self.start()

    def _start(self, *command, privileges=(), stdin=subprocess.DEVNULL):
        accounts = 'for file in passwd group; do mount --bind "$0/$file" /etc/$file; done; exec "$@"'
        user = ("setpriv", f"--reuid={BROKER}", f"--regid={BROKER}", "--clear-groups", *privileges)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                ["unshare", "-m", "sh", "-ec", accounts, self.folder, *user, *command],
                stdin=stdin,
                stderr=log,
                cwd="/",
                env={"PATH": "/usr/bin:/bin"},
            )

    def _spawn_all(self):
        spawner = (Path(self.command).with_name("python"), "-I", "-m", "broker.privilege.spawner")
        with suppress(OSError):
            while True:
                with self._listening.accept()[0] as connection:
                    self._workers.append(self._start(*spawner, privileges=_CAPABILITIES, stdin=connection))

    def events(self, name):
        lines = self.log.read_text().splitlines()
        return [event for line in lines if line.endswith("}") and (event := json.loads(line))["event"] == name]

    def start(self):
        places = ("--home", self.home, "--socket", self.socket, "--spawner", self.spawner)
        self.keeper = self._start(self.command, "broker", "serve", "--config", self.configuration, *places)
        wait_for(lambda: self.keeper.pid in [event["pid"] for event in self.events("broker_started")])

    def configure(self, text):
        self.configuration.write_text(text)
        before = len(self.events("configuration_reloaded") + self.events("configuration_kept"))
        self.keeper.send_signal(1)
        wait_for(lambda: len(self.events("configuration_reloaded") + self.events("configuration_kept")) > before)

    def worker_of(self, uid):
        return [event["pid"] for event in self.events("worker_started") if event["uid"] == uid][-1]

    def site(self, uid):
        (self.folder / str(uid)).mkdir()
        site = Site(self.folder / str(uid), self.command, uid)
        site.env["OBSERVER_SOCKET"] = str(self.socket)
        chown(site.out, uid)
        return site

    def close(self):
        self._listening.shutdown(socket.SHUT_RDWR)
        self._spawning.join()
        self._listening.close()
        for process in (self.keeper, *self._workers):
            process.kill()
            process.wait()
        assert not self.events("call_failed") + self.events("request_failed") + self.events("session_failed")
