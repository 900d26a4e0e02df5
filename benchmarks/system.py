"""The system broker beside the embedded one. Its guarded workspace has a worker process, as a user's does."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import fresh_broker, interleaved, observer, ratio, row, spread, table
from benchmarks.writes import WRITES, many
from observer import Client
from tests.support.installs import CHECKOUT, chown, install
from tests.support.system import BROKER, System

ROUNDS = 5


def system_broker(scratch: Path, small: Path) -> None:
    if os.geteuid():
        sys.exit("This part needs root, to start processes under other uids")
    scratch.chmod(0o755)
    archive, folder = scratch / "system.tar", scratch / "system"
    subprocess.run(["tar", "cf", archive, "--exclude=bench", "."], cwd=small, check=True)
    folder.mkdir()
    trees = [shutil.copytree(small, folder / name) for name in ("guarded", "personal")]
    chown(trees[0], BROKER)
    system = System(folder, install(folder / "installed", CHECKOUT))
    try:
        system.configure(f'[guarded]\n"{trees[0]}" = [0]')
        with fresh_broker(scratch):
            _compare(list(zip(trees, (str(system.socket), ""), strict=True)), archive)
    finally:
        os.environ.pop("OBSERVER_SOCKET", None)
        system.close()


def _compare(brokers: list[tuple[Path, str]], archive: Path) -> None:
    def command(tree: Path, address: str, *arguments: str | Path) -> None:
        os.environ["OBSERVER_SOCKET"] = address
        observer(*arguments, cwd=tree)

    def write(tree: Path, address: str) -> None:
        os.environ["OBSERVER_SOCKET"] = address
        with Client() as client, client.open(tree) as interval:
            many(lambda name, data: interval.write(f"bench/deep/{name}", data))

    def in_view(script: str) -> Callable[[Path, str], None]:
        return lambda *broker: command(*broker, "run", "--read", archive, "--", "sh", "-ec", script)

    table("Work", "System broker", "Embedded broker", "Ratio")
    for label, scale, work in (
        ("4 KiB write, µs", 1e6 / WRITES, write),
        ("`run -- true`, ms", 1000, in_view("true")),
        (
            "A run that untars the small tree and removes it, ms",
            1000,
            in_view(f"mkdir x; tar xf {archive} -C x; rm -r x"),
        ),
        ("A run that greps it, ms", 1000, in_view("! grep -r no-such-words .")),
        ("`fsck` after all that, ms", 1000, lambda *broker: command(*broker, "fsck")),
    ):
        ours, theirs = interleaved(ROUNDS, *(partial(work, *broker) for broker in brokers))
        row(label, spread(ours, scale), spread(theirs, scale), ratio(ours, theirs))
