import os
import shutil
from pathlib import Path

import pytest

from tests.support.reference import root_of

START = "mkdir -p a/b b; seq 3000 > a/a; echo 1 > a/b/c; seq 9 > c; touch -d @1000 a/a a/b/c c a/b a b"


def times_of(folder):
    """Of the files whose time was set."""
    times = {str(path.relative_to(folder)): path.lstat().st_mtime_ns for path in folder.rglob("*") if not path.is_dir()}
    return {path: time for path, time in times.items() if time < 10**18}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "6"))))
def test_random_calls_give_what_a_plain_folder_gives(either_site, seed):
    site, program = either_site, shutil.copy(Path(__file__).with_name("syscalls.py"), either_site.out)
    site.host(START)
    script = f"(cd ~/plain; {START}); observer-python {program} {seed} 2500 . ~/plain"
    assert int(site.agent(script, "--scratch", "~/plain", "--read", program).stdout) > 500
    (plain,) = Path(site.env["HOME"]).glob(".cache/observer/scratch/plain-*")
    shown = site.json("show")
    # The calls may leave a folder that its owner cannot enter, and then the last scan could not either.
    assert {gap["reason"] for gap in shown["gaps"]} <= ({"unobserved"} if site.uid or os.geteuid() else set())
    assert site.denials() == []
    if os.geteuid() != 0:
        site.host(f"chmod -R u+rX . {plain}; observer run -- true")
    assert root_of(site.workspace) == root_of(plain)
    assert times_of(site.workspace) == times_of(plain)
    site.admit('accept_gaps = ["unobserved"]')
