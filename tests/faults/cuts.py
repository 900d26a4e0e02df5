"""Power cuts: a workload runs once, and the broker then comes back from each of its crash points in turn."""

from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from broker.keeper import loading
from journal.paths import split
from journal.storage import frames
from tests.faults.machine import machine
from tests.faults.model import crash_points
from tests.faults.oracle import Oracle, require
from tests.faults.person import Person, listing
from tests.faults.workload import Workload, abandon, plant, start

ACTIONS = 10


@contextmanager
def planted(seed):
    """Yields a disk with a tree on it, and a workload. Limits are low, so that short workloads reach them."""
    random = Random(seed)
    with (
        machine() as disk,
        patch.object(loading, "SNAPSHOT_EVERY", random.choice((6, 20, 4096))),
        patch.object(loading, "_NODES_PER_STRETCH", (1024, 1024, 2)[seed % 3]),
        patch.object(frames, "SEGMENT_BYTES", random.choice((20_000, 64 << 20))),
    ):
        # A person who writes to one name of a file would change the other too.
        plant(disk.folder / "work", with_link=not seed % 2)
        disk.settle()
        disk.power_cut(disk.history, random)
        yield disk, Workload(disk, random, with_person=seed % 2)


def cut_broker(seed, most=None, *, only=None, omits=lambda step: False):
    """Cuts at every crash point, or at `most` of them. Returns what was tried, by kind."""
    with planted(seed) as (disk, workload):
        disk.omits, first = omits, len(disk.history)
        with disk.recording():
            for action in workload.actions(ACTIONS):
                action()
            workload.rig.close()
        return cut_at_points(disk, first, seed, most, only, _come_back)


def cut_at_points(disk, first, seed, most, only, come_back):
    history, tried = disk.history, Counter()
    points = list(enumerate(crash_points(history, first)))
    for number, point in sorted(Random(seed).sample(points, min(most or len(points), len(points)))):
        if only in (None, number):
            try:
                tried.update(["cuts", *come_back(disk, history[:point], Random(f"{seed}/{number}"), seed)])
            except Exception as error:
                error.add_note(f"seed {seed}, point {number}")
                raise
    return tried


def interrupt(disk, history, random, restart):
    """Ends in a power cut: at once, or during the `restart` that follows a first cut or a kill. Returns which.

    `restart` returns where in the history its crash points begin.
    """
    kind = random.choice(("once", "once", "twice", "after a kill"))
    if kind == "after a kill":
        disk.kill(history)
    else:
        disk.power_cut(history, random)
    if kind != "once":
        first = restart()
        disk.power_cut(disk.history[: random.choice(crash_points(disk.history, first))], random)
    return kind


def _come_back(disk, history, random, seed):
    top, later = disk.folder / "work", []

    def edit():
        if seed % 2 and not later and random.random() < 0.4:
            later.extend(filter(None, (Person(disk, random).edit() for _ in range(random.randint(1, 2)))))
            disk.settle()

    def restart():
        edit()
        first = len(disk.history)
        with disk.recording():
            rig = start(disk.folder)
            if not later and random.random() < 0.4:
                Workload(disk, random, with_person=False, rig=rig).resume(disk.history)
        abandon(rig)
        return first

    kind = interrupt(disk, history, random, restart)
    edit()
    check_after_restart(disk, listing(top), later)
    return [kind, *(["with later edits"] if later else [])]


def check_after_restart(disk, found, later=()):
    """`later` holds what a person did after the cut."""
    rig = start(disk.folder)
    try:
        for edit in {edit.path: edit for edit in later}.values():
            require(edit.stands_in(rig.tree, found), "edit undone", edit.path)
        unclear = [split(path)[0] if changed_folder else path for path, _, changed_folder in later]
        Oracle(rig, disk.history, found, unclear).check()
    finally:
        abandon(rig)
