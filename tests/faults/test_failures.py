"""Storage steps that fail. The campaign tells steps apart by the whole call stack, and these by its last frame."""

import pytest

from broker.keeper.workspace import Workspace
from tests.faults import admissions, failures
from tests.faults.disk import Fault
from tests.faults.oracle import Broken

SEED = 0


@pytest.mark.parametrize("part", range(len(failures.WAYS)))
def test_the_broker_goes_on_after_a_failed_step_or_stops_after_a_failed_sync(part):
    numbers = failures.new_sites(failures.steps_of(SEED), set(), depth=1)[part :: len(failures.WAYS)]
    ways = failures.WAYS[part % 2 :: 2]
    assert failures.fail_each(failures.fail_broker, SEED, numbers, ways)["failed steps"] > 5


@pytest.mark.parametrize(
    ("call", "function"), [("fdatasync", "LogStore.append"), ("pwrite", "Delta.apply"), ("ftruncate", "Delta.apply")]
)
def test_a_step_whose_failure_once_lost_data(call, function):
    for seed in range(0, 40, 2):
        steps = failures.steps_of(seed)
        if numbers := [number for number, step in enumerate(steps) if step.call == call and step.is_within(function)]:
            break
    assert failures.fail_each(failures.fail_broker, seed, numbers[:1], failures.WAYS[:3])["failed steps"] == 3


def test_the_admission_store_survives_each_kind_of_failed_step():
    numbers = failures.new_sites(admissions.steps_of(SEED), set())
    assert failures.fail_each(admissions.fail_store, SEED, numbers, failures.WAYS[1:3])["failed steps"] > 20


def test_a_broker_that_went_on_after_a_failed_sync_is_caught(monkeypatch):
    steps = failures.steps_of(SEED)
    number = next(number for number, step in enumerate(steps) if step.is_sync and step.is_within("Commit.run"))
    monkeypatch.setattr(Workspace, "_check_disk", lambda _: None)
    with pytest.raises(Broken, match="acknowledged after a failed sync"):
        failures.fail_broker(SEED, Fault(number, *failures.WAYS[0]))
