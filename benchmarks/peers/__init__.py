"""Other people's tools, from their packages. The scripts beside this file run in their environment."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.harness import PYTHON

PACKAGES = ("agent-evidence-observer==0.1.1", "nono-py==0.16.0")


def _python() -> str:
    named = [str(PYTHON), *(shutil.which(f"python3.{n}") for n in range(12, 16))]
    for python in filter(None, (*named, *glob.glob(os.path.expanduser("~/.pyenv/versions/3.1[2-9]*/bin/python")))):
        check = [python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if not subprocess.run(check, capture_output=True, check=False).returncode:
            return python
    sys.exit("The peers need Python 3.12 or newer: name one with --python")


@cache
def command(scratch: Path, script: str) -> list[str]:
    if not (folder := scratch / "peers").exists():
        subprocess.run([_python(), "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", *PACKAGES], check=True, capture_output=True)
    return [str(folder / "bin/python"), str(Path(__file__).with_name(f"{script}.py"))]


@contextmanager
def evidence_observer(scratch: Path, tree: Path, writes: int) -> Iterator[Callable[[], float]]:
    """Gives the function that times one write or, after that many `writes`, the verifying of one."""
    state = scratch / f"peer-state-{writes}"
    arguments = [*command(scratch, "evidence_observer"), tree, state, str(writes)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as peer:

        def timed() -> float:
            peer.stdin.write(b"\n")
            return float(peer.stdout.readline())

        peer.stdout.readline()
        yield timed
