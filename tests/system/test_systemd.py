import json
import subprocess
from pathlib import Path

import pytest


@pytest.mark.timeout(600)
def test_two_users_under_real_systemd(as_root):
    booted = subprocess.run([Path(__file__).with_name("boot.sh")], capture_output=True, text=True, check=False)
    assert booted.returncode == 0, booted.stdout[-8000:] + booted.stderr[-2000:]


def test_a_dry_run_prints_the_units_and_a_user_cannot_install(user_site):
    files = json.loads(user_site("broker", "install", "--dry-run", "--json").stdout)["files"]
    python = Path(user_site.command).with_name("python")
    assert f"ExecStart={python} -I" in files["/etc/systemd/system/observer.service"]
    assert "needs root" in user_site("broker", "install", status=1).stderr
