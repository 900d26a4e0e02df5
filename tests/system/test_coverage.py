"""Each way of going blind is a named gap, and only the broker's own complete count is clean."""

import errno
import json
import os
import signal
import time
from pathlib import Path

import pytest

from broker.pulse import STALL_SECONDS
from tests.support.rig import gaps


def exported(site):
    """The verdict, which our own judge must find supported."""
    path = site.export("--format", "monitor-coverage", name="coverage.json")
    assert site.json("coverage", path) == {"decision": "allow", "reason": "verdict_supported"}
    record = json.loads(path.read_text())
    assert record["verdict"]["result"] == site.json("show")["verdict"]
    return record


def gap_row(site, reason):
    return next(row for row in site.json("show")["changes"] if row.get("reason") == reason)


def assert_not_established(site):
    record = exported(site)
    assert record["verdict"]["result"] == "not_established"
    record["verdict"]["result"] = "clean"
    (site.out / "boast.json").write_text(json.dumps(record))
    return site.json("coverage", site.out / "boast.json", status=1)["reason"]


def test_the_public_cases_get_the_manifests_decision_and_reason(site, public_vectors):
    folder = public_vectors / "monitor-coverage"
    cases = json.loads((folder / "MANIFEST.json").read_text())["vectors"]
    assert len(cases) == 18
    for case in cases:
        status = 0 if case["expected"]["decision"] == "allow" else 1
        assert site.json("coverage", folder / case["path"] / "record.json", status=status) == case["expected"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"clean"', '"Clean"', "result"), ('"dropped"', '"dropped": 1, "dropped"', "twice"), ('Z"', '"', "timezone")],
)
def test_a_record_that_cannot_be_read_is_never_allowed(site, old, new, message):
    site.run("true")
    (site.out / "bad.json").write_text(json.dumps(exported(site)).replace(old, new))
    assert message in site("coverage", site.out / "bad.json", status=2).stderr


def test_a_confined_run_with_nothing_amiss_is_clean(site):
    site.agent("echo 1 > f; mkdir d")
    record = exported(site)
    assert (record["verdict"], record["coverage"]["expected"]) == (
        {"result": "clean", "decisions": 2, "effectiveActions": 0},
        2,
    )


def test_a_denial_or_an_outside_change_is_flagged(site):
    site.agent("echo 1 > .envrc || true")
    assert exported(site)["verdict"] == {"result": "flagged", "decisions": 1, "effectiveActions": 1}
    with site.held_run():
        site.host("echo 1 > f")
    assert exported(site)["verdict"]["result"] == "flagged"


def test_what_an_unconfined_client_sends_is_not_a_complete_count(site):
    site("open")
    site("export", "--format", "monitor-coverage", "-o", site.out / "early", status=1)
    site("seal")
    assert assert_not_established(site) == "coverage_self_reported"


def test_a_crash_and_a_stop_have_their_spans(site):
    site("open")
    site("write", "f")
    site.kill_broker()
    written, crash = site.json("show")["changes"]
    assert (crash["reason"], crash["since"]) == ("crash", written["time"])
    site("broker", "stop")
    stopped = gap_row(site, "stopped")
    assert crash["time"] < stopped["since"] < stopped["time"]


def test_a_run_whose_broker_crashed_is_not_established(site):
    with site.held_run():
        site.kill_broker()
    assert assert_not_established(site) == "clean_with_incomplete_coverage"


def test_a_stall_of_the_broker_or_of_a_worker_has_its_span(site, system, system_site):
    with site.held_run(), system_site.held_run():
        stalled = (site.broker_pid(), system.worker_of(system_site.uid))
        for pid in stalled:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(STALL_SECONDS + 0.2)
        for pid in stalled:
            os.kill(pid, signal.SIGCONT)
    for each in (site, system_site):
        row = gap_row(each, "stalled")
        assert row["since"][:18] < row["time"][:18]
        assert assert_not_established(each) == "clean_with_incomplete_coverage"


def test_an_overflow_of_the_watch_has_its_span(site):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with site.held_run():
        os.kill(pid := site.broker_pid(), signal.SIGSTOP)
        for number in range(queue + 1):
            (site.workspace / f"{number % 2}").touch()
        os.kill(pid, signal.SIGCONT)
    row = gap_row(site, "events-lost")
    assert row["since"] < row["time"]
    assert exported(site)["coverage"]["dropped"] == 1


def test_exhausted_watches_name_their_place(as_root, site):
    (site.workspace / "d").mkdir()
    limit = 'echo 1 > /proc/sys/user/max_inotify_watches; exec "$@"'
    site.as_user = lambda *command: ["unshare", "-Ur", "sh", "-ec", limit, "sh", *command]
    site("open")
    site("seal")
    assert site.gaps() == {"unwatched": ["d"]}
    assert exported(site)["coverage"]["dropped"] >= 1


@pytest.mark.parametrize("mount", ["-t tmpfs other", "--bind ../elsewhere"])
@pytest.mark.parametrize("when", ["before", "for a while"])
def test_a_mount_inside_the_workspace_names_its_place(as_root, site, mount, when):
    for folder in (site.workspace / "d", site.out / "elsewhere"):
        folder.mkdir()
    during = f"mount {mount} d; observer show; umount d" if when != "before" else "true"
    before = f"mount {mount} d" if when == "before" else "true"
    site.host(f"unshare -m sh -ec '{before}; observer open; {during}; observer seal; observer broker stop'")
    assert site.gaps()["mount"] == ["d"]


def test_a_folder_that_the_last_scan_could_not_enter_names_its_place(user_site):
    user_site.agent("mkdir d; echo 1 > d/f; chmod 0 d")
    assert user_site.gaps() == {"unobserved": ["d"]}
    assert assert_not_established(user_site) == "clean_with_incomplete_coverage"


def test_a_failed_sync_is_named_after_the_restart(rig, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    rig.open().submit(("f", b""))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        rig.submit(("g", b""))
    rig.die()
    rig.restart()
    summary = rig.seal()
    assert (list(gaps(summary)), summary.status, summary.verdict) == (["sync-failed"], "incomplete", "not_established")
