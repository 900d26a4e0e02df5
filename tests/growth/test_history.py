"""What appending, collecting and looking back cost, in bytes and calls, as a history grows."""

import hashlib
import os
import sqlite3
from contextlib import closing

import pytest

from broker.keeper import purging
from broker.keeper.collecting import Collection
from broker.keeper.commit import Submission
from broker.keeper.looking_back.steps import Steps
from broker.protocol.collecting import Collect
from broker.protocol.operations import Write
from journal import clock
from journal.storage import history, inventory, tails
from journal.storage.archive import Archive
from journal.storage.contents import Incoming
from journal.storage.deltas import Delta
from tests.support.rig import PEER


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or real(*given, **named))
    return calls


def append(rig, onto, line):
    delta = Delta(sha256(onto), len(onto), len(onto + line), [(len(onto), line)], sha256(onto + line), appends=True)
    content = Incoming.of(rig.home.spool, delta)
    rig.workspace.commit([Submission(rig.interval, PEER, "", [Write("log")], [content], promised=True)])


def collect(rig, **wanted):
    with closing(Collection(rig.workspace, Collect(str(rig.tree), **wanted))) as collection:
        collection.prepare(rig.workspace.readable()[0], lambda: None)
        return collection.finish()


def fill(rig, count):
    rig.open().submit(*((f"many/{number}", b"%d" % number) for number in range(count)), ("one", b"the one"))
    rig.seal()


def test_an_append_behind_another_runs_costs_only_its_own_bytes(rig, monkeypatch):
    start, lines = os.urandom(300_000), [b"line %d\n" % number for number in range(10)]
    rig.open().submit(("log", start))
    whole, used = calls_of(monkeypatch, tails, "hasher_of"), rig.workspace.room.measure()
    for line in lines:
        append(rig, start, line)
    rig.seal()
    expected = start + b"".join(lines)
    assert (rig.tree / "log").read_bytes() == rig.stored(sha256(expected)) == expected
    assert len(whole) <= 1
    assert rig.workspace.room.measure() - used < len(start)


def test_an_append_behind_a_persons_is_not_made_in_place(rig):
    rig.open().submit(("log", b"first\n"))
    with (rig.tree / "log").open("ab", buffering=0) as theirs:
        theirs.write(b"theirs\n")
        append(rig, b"first\n", b"ours\n")
        assert not os.fstat(theirs.fileno()).st_nlink
    assert (rig.tree / "log").read_bytes() == b"first\ntheirs\nours\n"


def test_collecting_removes_no_file_for_a_content_that_has_none(rig, monkeypatch):
    fill(rig, 100)
    monkeypatch.setattr(inventory, "_MAX_UNWRITTEN", 7)
    removed = calls_of(monkeypatch, os, "unlink")
    assert collect(rig, before=clock.now()).contents == 101
    assert len(removed) < 20


def test_collecting_needs_no_disk_for_its_inventory(rig, monkeypatch):
    fill(rig, 3)
    real, failures = inventory.Inventory._write, [sqlite3.OperationalError("database or disk is full")]

    def write(self):
        if failures:
            raise failures.pop()
        real(self)

    monkeypatch.setattr(inventory.Inventory, "_write", write)
    assert collect(rig, before=clock.now()).contents == 4


@pytest.mark.parametrize("name", ["secret", 'é "quoted"'])
def test_a_purge_by_path_decodes_other_records_once(rig, monkeypatch, name):
    rig.open().submit((f"{name}/key", b"secret"))
    for number in range(10):
        rig.submit((str(number), b"%d" % number))
    rig.seal()
    again = calls_of(monkeypatch, purging, "decode_record")
    assert (collect(rig, paths=(name,)).contents, len(again)) == (1, 1)


def test_a_folders_history_reads_only_the_intervals_that_changed_it(rig, monkeypatch):
    intervals = []
    for path in ("a/b/c/file", "elsewhere", "a/other", "a/b/c/file"):
        rig.open().submit((path, b"%d" % len(intervals)))
        intervals.append(rig.seal().id)
    collect(rig, before=clock.now())
    read = calls_of(monkeypatch, history.History, "records")
    with closing(Archive.for_reading(rig.workspace.folder)) as archive:
        steps = Steps(history.History(archive, rig.workspace.readable()[0]))
        changed = [any(steps.selected([steps.window(interval)], ["a/b"])) for interval in intervals]
    assert (changed, len(read)) == ([True, False, False, True], 2)
