"""The view beside a plain folder and fuse-overlayfs, on seven kinds of work."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import fresh_broker, make_repository, row, spread, table
from benchmarks.targets import judge_ratio

ROUNDS = 5
# Each is a name, a preparation and the timed command. The first runs in an empty folder. The others run in turn on a
# repository that was there before the mount, so that the first grep finds nothing cached.
UNTAR = ("untar", ":", "tar xf $ARCHIVE")
ON_A_REPOSITORY = (
    ("first grep -r", ":", "! grep -r no-such-words lib"),
    ("second", ":", "! grep -r no-such-words lib"),
    ("git status, warm", "git status -s; git status -s", "git status -s"),
    ("sed -i, 300 files", "files=$(find lib -name '*.py' | sort | head -300)", "sed -i '1i #' $files"),
    ("compileall", ":", "$PYTHON -m compileall -q lib/asyncio lib/email lib/xml lib/unittest"),
    ("rm -r", ":", "rm -r lib"),
)

Shell = Callable[[str], float]


@contextmanager
def _shell(command: list[str], cwd: Path, environment: dict[str, str]) -> Iterator[Shell]:
    """Gives a function that has the shell run a command, and returns the seconds until its answer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "sh"], cwd=cwd, env=environment, text=True, bufsize=1, **pipes) as process:

        def timed(script: str) -> float:
            start = time.perf_counter()
            process.stdin.write(f"{{ {script}; }} >/dev/null; echo $?\n")
            if process.stdout.readline() != "0\n":
                sys.exit(f"This failed: {script}")
            return time.perf_counter() - start

        timed(":")
        yield timed
    if process.returncode:
        sys.exit(f"{command} ended with {process.returncode}")


Mounted = Callable[[Path], AbstractContextManager[Shell]]


def _environment(folder: Path) -> dict[str, str]:
    return os.environ | {"ARCHIVE": str(folder.parents[1] / "small.tar"), "PYTHON": sys.executable}


def _plain(folder: Path) -> AbstractContextManager[Shell]:
    return _shell([], folder, _environment(folder))


def _overlay(folder: Path) -> AbstractContextManager[Shell]:
    mount = "mkdir upper work merged; fuse-overlayfs -o lowerdir=tree,upperdir=upper,workdir=work merged"
    script = f'{mount}; (cd merged; "$@"); umount merged'
    return _shell(["unshare", "-rm", "sh", "-ec", script, "sh"], folder.parent, _environment(folder))


@contextmanager
def in_a_run(folder: Path) -> Iterator[Shell]:
    environment = _environment(folder)
    options = ["--env", "ARCHIVE", "--env", "PYTHON", "--read", environment["ARCHIVE"], "--read", sys.prefix]
    with _shell([harness.OBSERVER, "run", *options, "--"], folder, environment) as shell:
        # The work counts until it is durable and in the real tree, for which an fsync waits.
        yield lambda script: shell(f"{script} && sync .")


@contextmanager
def view(folder: Path) -> Iterator[Shell]:
    with fresh_broker(folder.parents[1]), in_a_run(folder) as shell:
        yield shell


def compare(scratch: Path, small: Path, rows: dict[str, Mounted], rounds: int) -> list[float]:
    """Prints their times. Returns the last one's over those of the one before it, for each column."""
    if not (repository := scratch / "repository").exists():
        subprocess.run(["tar", "cf", scratch / "small.tar", "lib"], cwd=make_repository(repository, small), check=True)
    times = {name: {column[0]: [] for column in (UNTAR, *ON_A_REPOSITORY)} for name in rows}
    for _ in range(rounds):
        for name, mounted in rows.items():
            for columns in ((UNTAR,), ON_A_REPOSITORY):
                folder = scratch / "mounted" / "tree"
                folder.mkdir(parents=True)
                if columns is ON_A_REPOSITORY:
                    subprocess.run(["cp", "-a", f"{repository}/.", folder], check=True)
                os.sync()
                with mounted(folder) as shell:
                    for column, preparation, command in columns:
                        shell(preparation)
                        times[name][column].append(shell(command))
                shutil.rmtree(folder.parent)
    *_, baseline, ours = rows
    table("Small tree, ms", *times[ours])
    for name, columns in times.items():
        row(name, *map(spread, columns.values()))
    ratios = [statistics.median(times[ours][key]) / statistics.median(times[baseline][key]) for key in times[ours]]
    row(f"{ours} / {baseline}", *(f"{each:.2f}" for each in ratios))
    return ratios


def filesystems(scratch: Path, small: Path) -> None:
    if not shutil.which("fuse-overlayfs"):
        sys.exit("This part needs your system's package fuse-overlayfs")
    ratios = compare(scratch, small, {"plain folder": _plain, "fuse-overlayfs": _overlay, "Observer": view}, ROUNDS)
    judge_ratio(
        "The view, geometric mean of seven columns", "", "fuse-overlayfs", statistics.geometric_mean(ratios), 1 / 2
    )
    judge_ratio("Its worst column", "", "fuse-overlayfs", max(ratios), 1)
