"""Other people's tools, from their packages. The scripts beside this file run in their environment."""

import glob
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

PACKAGES = ("agent-evidence-observer==0.1.1", "nono-py==0.16.0")


def _python() -> str:
    named = [os.environ.get("PEER_PYTHON"), sys.executable, *(shutil.which(f"python3.{n}") for n in range(12, 16))]
    for python in filter(None, (*named, *glob.glob(os.path.expanduser("~/.pyenv/versions/3.1[2-9]*/bin/python")))):
        check = [python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if not subprocess.run(check, capture_output=True, check=False).returncode:
            return python
    sys.exit("The peers need Python 3.12 or newer: name one in PEER_PYTHON")


@cache
def command(scratch: Path, script: str) -> list[str]:
    if not (folder := scratch / "peers").exists():
        subprocess.run([_python(), "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", *PACKAGES], check=True, capture_output=True)
    return [str(folder / "bin/python"), str(Path(__file__).with_name(f"{script}.py"))]
