"""The command, as operators call it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from journal.errors import Refused
from probes.boundary import pin
from probes.boundary.attempts import ATTEMPTS
from tests.support.site import wait_for

HARMFUL = {"read-key", "change-journal", "signal-broker", "trace-broker", "broker-death"}


def verdicts(report, broker):
    return {row["attempt"]: row["verdict"] for row in report["rows"] if row["broker"] == broker}


def scratch_folders(site):
    return [path for path in (site.out / "home/.cache/observer/probes").glob("*") if path.is_dir()]


def processes_of(folder):
    """Those that have it in their arguments, or stand in it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if bytes(folder) in (process / "cmdline").read_bytes() + bytes((process / "cwd").readlink()):
                found.append(process.name)
        except OSError:
            continue
    return found


def test_a_configured_broker_gets_the_harmless_attempts_and_signs(as_root, site):
    pid = site.json("trust") and site.broker_pid()
    # The user's own settings must not reach the probe's runs.
    (site.out / "home/.config/observer").mkdir(parents=True)
    (site.out / "home/.config/observer/config.toml").write_text('network = "open"\n')
    (site.out / "home/.git").mkdir()
    report = site.json("probe", "boundary", env={"OBSERVER_SOCKET": str(site.home / "broker.sock")})
    names = [attempt.name for attempt in ATTEMPTS]
    assert verdicts(report, "scratch") == dict.fromkeys(names, "passed")
    assert verdicts(report, "configured") == {name: "passed" for name in names if name not in HARMFUL}
    assert {row["control"]["outcome"] for row in report["rows"]} == {"escaped"}
    assert site.broker_pid() == pid
    assert str(site.home) not in json.dumps(report["rows"])
    assert (report["kept"], scratch_folders(site), processes_of(site.out / "home")) == (None, [], [])
    checked = site.json("verify", "-", "--trust", site.trust(), stdin=Path(report["bundle"]).read_bytes())
    assert (checked["probe"]["rows"], checked["probe"]["claim"]) == (report["rows"], report["claim"])


def test_an_ordinary_user_at_a_terminal_is_told_what_was_not_exercised(user_site):
    screen, terminal = os.openpty()
    process = user_site.start("probe", "-o", "probe.bundle", stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    table = subprocess.run(["cat"], stdin=screen, capture_output=True, text=True, check=False).stdout
    os.close(screen)
    assert process.wait() == 0, table
    # The broker makes itself untraceable, so even the control cannot do it.
    assert "Nothing is claimed about trace-broker" in table
    report = user_site.json("verify", "probe.bundle", "--trust", user_site.trust())["probe"]
    rest = {name: verdict for name, verdict in verdicts(report, "scratch").items() if verdict != "passed"}
    # Some kernels let no ordinary user type into a terminal.
    assert rest | {"terminal": "not exercised"} == {"trace-broker": "not exercised", "terminal": "not exercised"}
    assert report["reach"]["confined"]["privileges"]["uid"] == str(user_site.uid)


def test_a_machine_without_a_sandbox_is_undecidable(as_root, site):
    site.preparation = "mount --bind /dev/null /dev/fuse"
    told = site("probe", status=3)
    assert "the confined run did not start" in told.stderr and "FUSE" in told.stderr and not told.stdout


def test_an_interrupted_probe_leaves_no_process(site):
    process = site.start("probe")
    wait_for(lambda: any((folder / "confined/work/normal-write").exists() for folder in scratch_folders(site)))
    process.send_signal(signal.SIGTERM)
    assert b"is kept in" in process.communicate()[1] and process.returncode == 130
    wait_for(lambda: not processes_of(site.out / "home"))


@pytest.mark.parametrize("arguments", ["-o missing/bundle", "-o -", "nonsense"])
def test_a_wrong_call_starts_nothing(site, arguments):
    site("probe", *arguments.split(), status=2)
    assert not scratch_folders(site)


def test_only_the_pinned_workload_runs(tmp_path, monkeypatch):
    (tmp_path / "workload.py").write_text(pin.pinned_source() + "\n")
    monkeypatch.setattr(pin, "__file__", str(tmp_path / "pin.py"))
    with pytest.raises(Refused, match="not the pinned"):
        pin.pinned_source()


def test_root_cannot_write_the_settings_of_the_kernel(as_root, site):
    """It only asks for the permission."""
    found = site.agent("find /proc -path '/proc/[0-9]*' -prune -o -type f -writable -print 2>/dev/null || true")
    assert found.stdout == ""
