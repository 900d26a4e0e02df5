"""Observer installed outside the checkout, where other uids can run it."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run(command, check=False, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def made_once(folder, make):
    """Whichever of pytest's workers comes first makes it, and the others wait for that."""
    folder.parent.mkdir(exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := Path(f"{folder}.done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            done.touch()
    return folder


def copy_sources(folder):
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return folder


def install(folder, requirement, python=None):
    # Another uid cannot run a Python that lives under somebody's home.
    python = python or ("/usr/bin/python3" if os.geteuid() == 0 else sys.executable)
    call(python, "-m", "venv", "--without-pip", folder)
    constraints = CHECKOUT / "constraints.txt"
    call(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-c", constraints, requirement)
    return str(folder / "bin/observer")


def chown(top, uid):
    call("chown", "-hR", f"{uid}:{uid}", top)
