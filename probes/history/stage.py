"""A broker, a witness and consumers of the probe's own."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from journal.errors import Undecidable
from observer.courier.publishing import publish
from probes.scratch import OBSERVER, PATIENCE_SECONDS, ScratchBroker, pins_of


class Answer(NamedTuple):
    """Of a consumer's command."""

    status: int
    text: str


def observer(*arguments: str | Path) -> Answer:
    done = subprocess.run([*OBSERVER, *arguments], cwd="/", input=b"", capture_output=True, check=False)
    return Answer(done.returncode, " ".join(os.fsdecode(done.stdout + done.stderr).split()))


def _required(*arguments: str | Path) -> str:
    if (answer := observer(*arguments)).status:
        raise Undecidable(f"the probe could not be set up: {answer.text}")
    return answer.text


class Stage(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._numbers = folder, count()
        self._witness_home: tuple[str, Path] = ("--home", folder / "witness")
        self._policy = folder / "policy.toml"

    def new_path(self, name: str) -> Path:
        return self._folder / f"{name}-{next(self._numbers)}"

    def set_up(self) -> Self:
        self._policy.write_text("accept_unconfined = true\n")
        key = _required("witness", "key", *self._witness_home, "--name", "probe/witness")
        serving: list[str | Path] = [*OBSERVER, "witness", "serve", *self._witness_home, "--listen", "127.0.0.1:0"]
        self.witness = self.enter_context(subprocess.Popen(serving, cwd="/", stderr=subprocess.PIPE))
        self.callback(self.witness.kill)
        assert self.witness.stderr
        url = f"http://127.0.0.1:{json.loads(self.witness.stderr.readline())['port']}"
        self.broker = self.new_broker()
        _required("witness", "add", self._trust_file(), *self._witness_home)
        settings = f'witness_seconds = {PATIENCE_SECONDS}\nwitnesses = [{{url = "{url}", key = "{key}"}}]\n'
        (self.broker.home / "broker.toml").write_text(settings)
        self.broker.kill()
        self.broker.start()
        return self

    def new_broker(self) -> ScratchBroker:
        (folder := self.new_path("broker")).mkdir()
        broker = ScratchBroker(folder)
        self.callback(broker.kill)
        broker.start()
        return broker

    def _trust_file(self) -> Path:
        (path := self.new_path("trust")).write_bytes(msgspec.json.encode(pins_of(self.broker.client)))
        return path

    def new_consumer(self) -> Path:
        """A store that pins the broker's key, its witness and its head as they are now."""
        _required("admit", "--init", "--store", store := self.new_path("store"), "--trust", self._trust_file())
        return store

    def seal(self, broker: ScratchBroker | None = None) -> tuple[str, Path]:
        """A new interval's id and bundle."""
        client, bundle = (broker or self.broker).client, self.new_path("bundle")
        (workspace := self._folder / "work").mkdir(exist_ok=True)
        with client.open(workspace) as interval:
            interval.write("file", os.urandom(8))
        with bundle.open("wb") as file:
            client.export(file.write, workspace, interval.id)
        return interval.id, bundle

    def admit(self, bundle: Path, store: Path) -> Answer:
        return observer("admit", bundle, "--store", store, "--policy", self._policy)

    def audit(self, store: Path, since: int) -> Answer:
        publish(self.broker.client, published := self.new_path("log"))
        return observer("audit", published, "--store", store, "--since", str(since))

    def witness_refusals(self) -> list[str]:
        return [each["reason"] for each in json.loads(_required("witness", "refusals", *self._witness_home, "--json"))]

    def copy_state(self) -> Path:
        self.broker.kill()
        copy = shutil.copytree(self.broker.home, self.new_path("state"), ignore=shutil.ignore_patterns("*.sock"))
        self.broker.start()
        return copy

    def restore_state(self, copy: Path) -> None:
        self.broker.kill()
        shutil.rmtree(self.broker.home)
        shutil.copytree(copy, self.broker.home)
        self.broker.start()
