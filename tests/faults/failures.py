"""Failing storage steps: a workload runs again for each step and each way in which that step can fail."""

import errno
from collections import Counter
from contextlib import suppress
from random import Random

from journal.errors import ObserverError
from tests.faults.cuts import ACTIONS, check_after_restart, planted
from tests.faults.disk import Fault
from tests.faults.oracle import require
from tests.faults.person import listing
from tests.faults.workload import abandon

# The error, whether the step takes effect all the same, and whether the disk then stays full until the action ends.
WAYS = ((errno.EIO, False, False), (errno.EIO, True, False), (errno.ENOSPC, False, True), (errno.ENOSPC, True, False))


def new_sites(steps, known, depth=None):
    """The numbers of the steps that the code reaches in a way that `known` lacks, which then has it."""
    numbers = []
    for number, step in enumerate(steps):
        if (site := (step.call, step.site[:depth])) not in known:
            known.add(site)
            numbers.append(number)
    return numbers


def steps_of(seed):
    with planted(seed) as (disk, workload), disk.recording():
        for action in workload.actions(ACTIONS):
            action()
        workload.rig.close()
        return disk.steps


def fail_each(fail_one, seed, numbers, ways=WAYS):
    tried = Counter()
    for number in numbers:
        for way in ways:
            fault = Fault(number, *way)
            try:
                fail_one(seed, fault)
            except Exception as error:
                error.add_note(f"seed {seed}, {fault}")
                raise
            tried["failed steps"] += bool(fault.struck)
    return tried


def fail_broker(seed, fault):
    with planted(seed) as (disk, workload):
        disk.fault = fault
        with disk.recording():
            action = _run_until_struck(workload, fault)
            disk.fault = None
            if not workload.rig:
                workload.start()
            elif action != workload.restart and fault.struck and (stopped := _stopped_by(fault.struck[0], workload)):
                _expect_refusals(stopped)
                workload.restart()
            workload.probe()
            if fault.number % 2:
                workload.reopen()
        abandon(workload.rig)
        disk.power_cut(disk.history, Random(fault.number))
        check_after_restart(disk, listing(disk.folder / "work"))


def _run_until_struck(workload, fault):
    for action in workload.actions(ACTIONS):
        try:
            action()
        except Exception:
            if not fault.struck:
                raise
        if fault.struck:
            break
    return action


def _stopped_by(step, workload):
    """The actions that must be refused after this step has failed."""
    # An index can be rebuilt, and a content that no record names yet is thrown away.
    is_draft = step.is_within("Incoming.finish") and not step.is_within("Commit.run")
    if not step.is_sync or step.call.startswith("sqlite") or is_draft:
        return []
    # A key's rotation does not touch a workspace's journal.
    if step.is_within("KeyFiles.rotate"):
        return [workload.reopen] if step.is_within("LogStore._add") else []
    return [workload.probe, workload.reopen]


def _expect_refusals(actions):
    for action in actions:
        with suppress(ObserverError):
            action()
            require(False, "acknowledged after a failed sync", action.__name__)
