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

from benchmarks.harness import OBSERVER, fresh_broker, row, spread, table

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


def filesystems(scratch: Path, small: Path) -> None:
    if not shutil.which("fuse-overlayfs"):
        sys.exit("This part needs your system's package fuse-overlayfs")
    archive, repository = scratch / "small.tar", scratch / "repository"
    shutil.copytree(small, repository / "lib", ignore=shutil.ignore_patterns("bench"))
    commit = "git init -q && git add . && git -c user.name=B -c user.email=b@example.invalid commit -qm all"
    subprocess.run(f"tar cf {archive} lib && {commit}", shell=True, cwd=repository, check=True)

    def environment() -> dict[str, str]:
        return os.environ | {"ARCHIVE": str(archive), "PYTHON": sys.executable}

    def plain(folder: Path) -> AbstractContextManager[Shell]:
        return _shell([], folder, environment())

    def overlay(folder: Path) -> AbstractContextManager[Shell]:
        mount = "mkdir upper work merged; fuse-overlayfs -o lowerdir=tree,upperdir=upper,workdir=work merged"
        script = f'{mount}; (cd merged; "$@"); umount merged'
        return _shell(["unshare", "-rm", "sh", "-ec", script, "sh"], folder.parent, environment())

    @contextmanager
    def view(folder: Path) -> Iterator[Shell]:
        command = [OBSERVER, "run", "--env", "ARCHIVE", "--env", "PYTHON", "--read", str(archive), "--"]
        with fresh_broker(scratch), _shell(command, folder, environment()) as shell:
            # The work counts until it is durable and in the real tree, for which an fsync waits.
            yield lambda script: shell(f"{script} && sync .")

    rows = {"plain folder": plain, "fuse-overlayfs": overlay, "Observer": view}
    times = {name: {column[0]: [] for column in (UNTAR, *ON_A_REPOSITORY)} for name in rows}
    for _ in range(ROUNDS):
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

    table("Small tree, ms", *times["Observer"])
    for name, columns in times.items():
        row(name, *map(spread, columns.values()))
    ours, theirs = (
        [statistics.median(each) for each in times[name].values()] for name in ("Observer", "fuse-overlayfs")
    )
    row("Observer / fuse-overlayfs", *(f"{one / other:.2f}" for one, other in zip(ours, theirs, strict=True)))
