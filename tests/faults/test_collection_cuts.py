"""A power cut during a collection loses only what was to go, and a second one finishes the work."""

from contextlib import closing
from hashlib import sha256
from random import Random

import pytest

from broker.keeper.collecting import Collection
from broker.protocol.collecting import Collect
from journal.errors import Damaged
from tests.faults.cuts import cut_at_points
from tests.faults.machine import machine
from tests.faults.workload import abandon, plant, start
from tests.support.rig import check_workspace

SMALL, LARGE = Random(1).randbytes(100), Random(2).randbytes(300_000)
KEPT = {"kept": b"kept " * 200, "packed": b"packed " * 40_000}


def collect(rig, paths):
    with closing(Collection(rig.workspace, Collect(str(rig.tree), paths=paths))) as collection:
        collection.prepare(rig.workspace.readable()[0], lambda: None)
        collection.finish()


def come_back(disk, history, random, _):
    disk.power_cut(history, random)
    rig = start(disk.folder)
    try:
        assert not check_workspace(rig.workspace).problems
        collect(rig, ("small", "large"))
        assert [rig.stored(sha256(data).hexdigest()) for data in KEPT.values()] == list(KEPT.values())
        held = b"".join(path.read_bytes() for path in rig.home.path.rglob("*") if path.is_file())
        assert SMALL not in held and LARGE[:100] not in held
    finally:
        abandon(rig)
    return ()


def cut_collection(omits=lambda step: False):
    with machine() as disk:
        plant(disk.folder / "work", with_link=False)
        disk.settle()
        disk.power_cut(disk.history, Random(0))
        with disk.recording():
            rig = start(disk.folder)
            rig.open().submit(("small", SMALL), ("large", LARGE), *KEPT.items())
            rig.seal()
            disk.omits, first = omits, len(disk.history)
            collect(rig, ())
            collect(rig, ("small", "large"))
            rig.close()
        return cut_at_points(disk, first, 0, None, None, come_back)


def test_at_every_crash_point():
    assert cut_collection()["cuts"] > 15


@pytest.mark.parametrize("function", ["pack_file", "FrameWriter.rewrite"])
def test_a_sync_that_is_left_out_is_caught(function):
    with pytest.raises((AssertionError, Damaged)):
        cut_collection(lambda step: step.call == "fdatasync" and step.is_within(function))
