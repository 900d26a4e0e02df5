"""Real witnesses on loopback: ours, and litewitness."""

import html
import re
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

from tests.support.site import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


class _Witness:
    process = None

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        def is_listening():
            assert self.process.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        self.process = self._start()
        wait_for(is_listening)

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def post(self, body):
        """Status, type and body."""
        request = urllib.request.Request(
            f"{self.url}/add-checkpoint", body if isinstance(body, bytes) else body.encode()
        )
        try:
            answer = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.headers.get_content_type(), answer.read().decode()

    def setting(self, operator):
        return f'{{url = "{self.url}", key = "{self.key}", operator = "{operator}"}}'


class OurWitness(_Witness):
    def __init__(self, site, name="ours.example/w"):
        super().__init__()
        self.site, self.home = site, ("--home", site.out / name.replace("/", "-"))
        self.key = site("witness", "key", *self.home, "--name", name).stdout.strip()
        self.start()

    def _start(self):
        return self.site.start("witness", "serve", *self.home, "--listen", f"127.0.0.1:{self.port}")

    def add(self, log):
        self.site("witness", "add", log, *self.home)

    def refusals(self):
        return self.site.json("witness", "refusals", *self.home)


class LiteWitness(_Witness):
    """It keeps its key in an ssh-agent."""

    def __init__(self, folder, checker):
        super().__init__()
        self._folder, self._program, self._control = folder, checker("litewitness"), checker("witnessctl")
        self._agent = subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], cwd=folder, stdout=subprocess.DEVNULL)
        wait_for((folder / "agent").exists)
        script = (
            "ssh-keygen -q -t ed25519 -N '' -f ssh-key; SSH_AUTH_SOCK=agent ssh-add -q ssh-key; ssh-keygen -lf ssh-key"
        )
        self._fingerprint = self._run("sh", "-ec", script).split()[1]
        self.start()
        with urllib.request.urlopen(self.url) as page:
            self.key = html.unescape(re.search(r"lite\.example/w\S+?[A-Za-z0-9/;+]{40,}=*", page.read().decode())[0])

    def _run(self, *command):
        return subprocess.run(command, cwd=self._folder, check=True, capture_output=True, text=True).stdout

    def _start(self):
        options = ("-name", "lite.example/w", "-ssh-agent", "agent", "-key", self._fingerprint)
        command = [self._program, *options, "-listen", f"127.0.0.1:{self.port}"]
        return subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL)

    def add(self, key):
        origin = ("-db", "litewitness.db", "-origin", key.partition("+")[0])
        self._run(self._control, "add-log", *origin)
        self._run(self._control, "add-key", *origin, "-key", key)

    def close(self):
        self.stop()
        self._agent.terminate()
        self._agent.wait()


def configure(site, *settings, more=""):
    """The broker reads it at its next start."""
    text = f'operator = "us.example"\n{more}\nwitnesses = [{", ".join(settings)}]\n'
    site("broker", "stop")
    (site.home / "broker.toml").write_text(text)
