"""Observer installed outside the checkout, where other uids can run it."""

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


def copy_sources(folder):
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return folder


def install(folder, requirement):
    # Another uid cannot run a Python that lives under somebody's home.
    call("/usr/bin/python3" if os.geteuid() == 0 else sys.executable, "-m", "venv", "--without-pip", folder)
    constraints = CHECKOUT / "constraints.txt"
    call(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-c", constraints, requirement)
    return str(folder / "bin/observer")


def chown(top, uid):
    call("chown", "-hR", f"{uid}:{uid}", top)
