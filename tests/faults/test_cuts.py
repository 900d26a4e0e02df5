"""A seeded share of the campaign, and proof that it notices a sync that is left out."""

from random import Random

import pytest

from journal.errors import Damaged, Undecidable
from journal.storage import durable
from tests.faults import admissions, cuts
from tests.faults.disk import VOLUMES
from tests.faults.machine import machine
from tests.faults.model import SECTOR
from tests.faults.oracle import Broken
from tests.faults.person import listing


@pytest.mark.parametrize("seed", range(8))
def test_the_broker_keeps_its_promises_through_power_cuts(seed):
    assert cuts.cut_broker(seed, 12)["cuts"] == 12


def test_a_second_recovery_keeps_a_persons_edit_of_a_file_that_was_being_patched():
    assert cuts.cut_broker(101, only=131) == {"cuts": 1, "twice": 1, "with later edits": 1}


def test_no_admission_is_lost_or_repeated_at_any_crash_point():
    assert admissions.cut_store(0)["cuts"] > 50


@pytest.mark.parametrize(
    ("function", "call", "rule"),
    [
        ("Journal.commit", "fdatasync", "record lost|write lost or unrecorded|history of .* is damaged"),
        ("LocalWorker.sync", "syncfs", "write lost or unrecorded|sealed tree lost|torn file"),
        ("Incoming.finish", "fdatasync", "fsck|bytes destroyed|write lost or unrecorded"),
        ("LogStore._add", "fdatasync", "lost leaves|does not fit"),
        ("create_key", "fdatasync", "key"),
    ],
)
def test_a_sync_that_the_broker_leaves_out_is_caught(function, call, rule):
    with pytest.raises((Broken, Damaged), match=rule):
        for seed in range(0, 20, 2):
            cuts.cut_broker(seed, 12, omits=lambda step: step.call == call and step.is_within(function))


@pytest.mark.parametrize("synced", ["admissions.db", "store"])
def test_a_sync_that_sqlite_leaves_out_is_caught(synced):
    with pytest.raises((Broken, Undecidable), match=r"admitted twice|lost|damaged"):
        admissions.cut_store(0, omits=lambda step: step.is_within("admit_all") and step.path.endswith(synced))


def test_the_disk_drops_reorders_and_tears_only_what_is_not_synced():
    with machine() as disk:
        top = disk.folder / VOLUMES[0]
        disk.settle()
        with disk.recording():
            durable.replace_file(top / "synced", b"s" * 2 * SECTOR)
            for name in "ab":
                (top / name).write_bytes(b"x" * 2 * SECTOR)
        history, random, trees = disk.history, Random(0), []
        for _ in range(300):
            disk.power_cut(history, random)
            trees.append(listing(top))
    assert {tree.pop("synced") for tree in trees} == {b"s" * 2 * SECTOR}
    assert {"".join(tree) for tree in trees} == {"", "a", "b", "ab"}
    assert {b"", b"x" * 2 * SECTOR, bytes(SECTOR) + b"x" * SECTOR} < {tree.get("a") for tree in trees}
