"""The system broker beside the embedded one. Its guarded workspace has a worker process, as a user's does."""

import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import filesystems, harness
from benchmarks.harness import fresh_broker, interleaved
from benchmarks.targets import judge, judge_ratio
from benchmarks.writes import WRITES, many
from observer import Client
from tests.support.installs import CHECKOUT, chown, install
from tests.support.system import BROKER, System

ROUNDS = 7


@contextmanager
def _guarding(scratch: Path, tree: Path) -> Iterator[str]:
    """A system broker with no history. Gives its socket."""
    (folder := scratch / "system").mkdir()
    chown(tree, BROKER)
    system = System(folder, harness.OBSERVER)
    try:
        system.configure(f'[guarded]\n"{tree}" = [0]')
        os.sync()
        yield str(system.socket)
    finally:
        system.close()
        shutil.rmtree(folder)


@contextmanager
def _writing(tree: Path, address: str) -> Iterator[Callable[[], None]]:
    with Client(address or None) as client, client.open(tree) as interval:
        yield partial(many, lambda name, data: interval.write(f"bench/deep/0-{name}", data))


@contextmanager
def _view(folder: Path) -> Iterator[filesystems.Shell]:
    with (
        _guarding(folder.parents[1], folder) as address,
        patch.dict(os.environ, OBSERVER_SOCKET=address, GIT_CONFIG_GLOBAL=os.devnull),
        filesystems.in_a_run(folder) as shell,
    ):
        yield shell


def system_broker(scratch: Path, small: Path, large: Path) -> None:
    if os.geteuid():
        sys.exit("This part needs root, to start processes under other uids")
    scratch.chmod(0o755)
    # Both brokers run from one installation, which other uids can reach.
    with patch.object(harness, "OBSERVER", install(scratch / "installed", CHECKOUT)):
        for label, personal in (("small", small), ("large", large)):
            guarded = shutil.copytree(personal, scratch / f"guarded-{label}", symlinks=True)
            with (
                _guarding(scratch, guarded) as address,
                fresh_broker(scratch),
                _writing(guarded, address) as by_system,
                _writing(personal, "") as by_embedded,
            ):
                times = interleaved(ROUNDS, by_system, by_embedded)
            ours, theirs = ([taken / WRITES for taken in each] for each in times)
            judge(f"A 4 KiB write, system broker, {label} tree", ours, "The embedded one", theirs, 1.5, "µs")
        ratios = filesystems.compare(scratch, small, {"embedded": filesystems.view, "system broker": _view}, 3)
    judge_ratio(
        "The view, system broker, geometric mean", "", "The embedded one", statistics.geometric_mean(ratios), 1.5
    )
