"""The commands of docs/ci.md, run as they are written."""

import re
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.support.logs import lengthen

GUIDE = (Path(__file__).parents[2] / "docs/ci.md").read_text()


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed: `scripts/setup tests` does that")
def test_the_job_goes_on_after_a_long_pause_and_after_a_reverted_refusal(site):
    (sending,) = re.findall(r"```sh\nobserver run .*?\n(.*?)```", GUIDE, re.DOTALL)
    (job,) = re.findall(r"run: \|\n(.*?)```", GUIDE, re.DOTALL)
    site.host(
        r"""git init -q --bare -b main ../origin; git init -q -b main; git remote add origin ../origin; mkdir .github
        echo 'forbidden = ["/.github"]' > .github/observer-policy.toml
        printf '#!/bin/sh\necho deployed\n' > deploy; chmod +x deploy; git add -A; git commit -qm base"""
    )
    settings = {"STORE": site.store(), "LOG": site.out / "log", "FIRST_BASE": site.host("git rev-parse HEAD").strip()}

    def push_a_run(script):
        site.bundle_of(f"{script}; git add -A; git commit -qm work", name="run.bundle")
        site.host(sending)

    def run_the_job():
        site("publish", site.out / "log")
        folder = tempfile.mkdtemp(dir=site.out)
        site.host(f"git clone -q ../origin {folder}/clone")
        env = site.env | settings | {"RUNNER_TEMP": folder, "GITHUB_SHA": site.host("git rev-parse HEAD").strip()}
        command = ["bash", "-eo", "pipefail", "-c", textwrap.dedent(job)]
        done = subprocess.run(command, cwd=f"{folder}/clone", env=env, capture_output=True, text=True, check=False)
        return done.returncode, "deployed" in done.stdout, done.stderr

    push_a_run("echo 1 > f")
    assert run_the_job()[:2] == (0, True)
    push_a_run("echo > .github/more")
    assert "forbidden" in run_the_job()[2]
    site.host("git revert --no-edit HEAD; git push -q origin HEAD")
    assert run_the_job()[:2] == (0, False)
    site("broker", "stop")
    lengthen(site.home, 65)
    push_a_run("echo 2 > f")
    assert run_the_job()[:2] == (0, True)
    site.host("echo person > f; git commit -qam hand; git push -q origin HEAD")
    assert run_the_job()[:2] == (1, False)
