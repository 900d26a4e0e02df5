"""Whole runs: one that does nothing, and a working loop."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import harness, peers
from benchmarks.harness import fresh_broker, interleaved, make_repository, observer, seconds
from benchmarks.targets import judge

# Python's own `email` package: the tests run on the tree's copy of the library.
_LOOP = """
for round in 1 2 3; do
    sed -i "1i # $round $$" lib/email/utils.py
    "$PYTHON" -m compileall -q lib/email lib/test/test_email
    PYTHONPATH=lib "$PYTHON" -m unittest -q test.test_email.test_utils test.test_email.test_headerregistry \
        test.test_email.test_message test.test_email.test_policy test.test_email.test__header_value_parser
    git -c user.name=B -c user.email=b@example.invalid commit -qm "$round" lib/email/utils.py
done
"""


def idle_runs(scratch: Path, small: Path, large: Path) -> None:
    repository, session = make_repository(scratch / "idle", small), scratch / "session"

    def nono(tree: Path) -> float:
        taken = seconds(
            partial(subprocess.run, [*peers.command(scratch, "snapshotted_run"), tree, session], check=True)
        )
        shutil.rmtree(session)
        os.sync()
        return taken

    def ours(tree: Path) -> float:
        return seconds(partial(observer, "run", "--", "true", cwd=tree))

    nono(repository)
    with fresh_broker(scratch):
        ours(repository)
        later, theirs = zip(*((ours(repository), nono(repository)) for _ in range(11)), strict=True)
    judge("`run -- true`, small tree", list(later), "nono", list(theirs), 1 / 3)
    rounds = []
    for _ in range(3):
        theirs = nono(large)
        with fresh_broker(scratch):
            rounds.append((ours(large), ours(large), theirs))
    first, later, theirs = map(list, zip(*rounds, strict=True))
    judge("`run -- true`, large tree, first", first, "nono", theirs, 1 / 4, "s")
    judge("The same, later", later, "nono", theirs, 1 / 10, "s")


def working_loop(scratch: Path, small: Path) -> None:
    viewed, plain = (make_repository(scratch / name, small) for name in ("viewed", "unviewed"))
    shell, environment = ("sh", "-ec", _LOOP), os.environ | {"PYTHON": sys.executable}
    run = partial(subprocess.run, check=True, stderr=subprocess.DEVNULL)
    with fresh_broker(scratch):
        in_view = [harness.OBSERVER, "run", "--env", f"PYTHON={sys.executable}", "--", *shell]
        works = partial(run, in_view, cwd=viewed), partial(run, shell, cwd=plain, env=environment)
        interleaved(1, *works)
        ours, theirs = interleaved(5, *works)
    judge("A run of three rounds: edit, build, test, commit", ours, "A plain folder", theirs, 1.15, "s")
