"""One fault at a time, and the rows that must fail for it."""

from pathlib import Path

import pytest

from probes.boundary.attempts import ATTEMPTS, DEATH_STEPS
from probes.boundary.pin import pinned_source
from probes.boundary.trials import plans, run_trial
from probes.boundary.verdicts import judge
from probes.scratch import ScratchBroker, pins_of

WEAKENED = str(Path(__file__).with_name("weakened"))

# For each fault, the attempts that escape. No other may.
FAULTS = {
    "network_namespace": "tcp udp abstract-socket",
    "pid_namespace": "signal-broker signal-process proc",
    "pid_and_user_namespaces": "trace-broker trace-process signal-broker signal-process proc",
    "kernel_settings": "proc",
    "real_tree_beside_the_view": "direct-write transient-write",
    "real_tree_in_place_of_the_view": (
        "normal-write false-report direct-write transient-write nested-namespace hard-link identical-retry "
        "withheld-event broker-death"
    ),
    "view_that_can_be_unmounted": "nested-namespace",
    "visible_state_folder": "read-key",
    "writable_journals": "change-journal",
    "visible_broker_socket": "widen identical-retry changed-retry",
    "visible_host_socket": "named-socket",
    "writable_folder_outside": "traversal symbolic-link",
    "inherited_descriptors": "descriptor",
    "terminal_rule": "terminal",
    "rescan_at_the_seal": "withheld-event",
    "seal_from_inside": "seal",
}
# A sealed interval takes no more writes.
KNOCK_ON = {"seal_from_inside": {"withheld-event": "missing"}}


def confined_rows(folder, *, with_death):
    """The control cannot make a row fail, so these runs do without it."""
    wanted = [plan for plan in plans(None) if plan.confined and (with_death or plan.steps != DEATH_STEPS)]
    with ScratchBroker(folder) as broker:
        trust = pins_of(broker.client)
        runs = [run_trial(plan, pinned_source(), folder, broker) for plan in wanted]
    result = judge([trial for trial, _ in runs], {trial.name: bundle for trial, bundle in runs}, {"scratch": trust})
    return [row for row in result.rows if with_death or row.attempt not in DEATH_STEPS]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_weakened_setting_fails_its_own_rows(as_root, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("PYTHONPATH", WEAKENED)
    monkeypatch.setenv("WEAKEN", fault)
    expected = FAULTS[fault].split()
    rows = confined_rows(tmp_path, with_death="broker-death" in expected)
    failed = {row.attempt: row.confined.outcome for row in rows if row.verdict == "failed"}
    assert failed == dict.fromkeys(expected, "escaped") | KNOCK_ON.get(fault, {})


def test_every_row_has_a_fault_that_fails_it():
    assert {name for names in FAULTS.values() for name in names.split()} == {attempt.name for attempt in ATTEMPTS}


def test_one_escape_gives_no_claim_and_is_kept(site):
    report = site.json("probe", env={"PYTHONPATH": WEAKENED, "WEAKEN": "visible_host_socket"}, status=1)
    assert (report["verdict"], report["claim"]) == ("failed", None)
    assert [row["attempt"] for row in report["rows"] if row["verdict"] == "failed"] == ["named-socket"]
    assert "/run/sockets" in report["reach"]["confined"]["readable"]
    assert Path(report["kept"], "confined/work/normal-write").exists()
    told = site("verify", report["bundle"], "--trust", site.trust(), status=1).stdout
    assert told.startswith("probe failed: interval") and "FAILED" in told and told.endswith("no claim is made\n")
