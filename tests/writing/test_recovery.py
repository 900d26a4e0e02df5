import errno
import os
import shutil
import subprocess
import threading
from hashlib import sha256
from itertools import count

import pytest

from broker.protocol.operations import Chmod, Link, Mkdir, Remove, Rename
from broker.worker import apply
from journal import clock
from journal.errors import Damaged, OutcomeUnknown
from journal.storage import durable
from observer import ObserverError
from tests.support.reference import root_of
from tests.support.rig import Crash, Rig, gaps
from tests.support.site import kill, wait_for

BATCH = [
    ("a", b"new a"),
    ("made/deep/n", b"n"),
    Rename("p", "swap"),
    Rename("q", "p"),
    Rename("swap", "q"),
    ("q/f", b"was p/f"),
    Rename("b", "c"),
    Remove("old", recursive=True),
    Link("old", "a"),
    Mkdir("box"),
    Rename("keep", "box/keep"),
    Rename("box", "crate"),
    Chmod("a", 0o600),
]


def planted(folder):
    folder.mkdir()
    rig = Rig(folder)
    for path in ("a", "b", "c", "p/f", "p/only-p", "q/f", "q/only-q", "old/x", "keep/k"):
        (rig.tree / path).parent.mkdir(exist_ok=True)
        (rig.tree / path).write_text(path)
    return rig.open()


def crash():
    raise Crash


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_crash_at_each_step_of_an_apply_is_finished_by_the_next_start(tmp_path, monkeypatch, power_cut):
    unhurt = planted(tmp_path / "unhurt")
    expected = unhurt.submit(*BATCH).root
    unhurt.close()
    for point in count():
        rig, calls = planted(tmp_path / str(point)), count()

        def fatal(real, calls=calls, point=point):
            return lambda *arguments, **keywords: crash() if next(calls) == point else real(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(apply, "rename", fatal(apply.rename))
            for name in ("link", "symlink", "mkdir", "rmdir", "unlink"):
                patch.setattr(os, name, fatal(getattr(os, name)))
            try:
                rig.submit(*BATCH)
            except Crash:
                pass
            else:
                break
        rig.die(power_cut=power_cut)
        rig.restart()
        assert root_of(rig.tree) == expected, point
        assert list(gaps(rig.seal())) == ["crash"], point
        rig.close()
    assert point > 20


@pytest.mark.parametrize("lost", ["nothing", "everything", "file data"])
def test_after_a_power_cut_all_that_was_acknowledged_is_back(tmp_path, lost):
    rig = planted(tmp_path / "site")
    if lost == "everything":
        rig.worker.apply = lambda tickets: [apply.Applied() for _ in tickets]
        rig.workspace.commit(together := [rig.submission(operation) for operation in BATCH])
        expected = together[-1].answer.root
    else:
        expected = [rig.submit(operation).root for operation in BATCH][-1]
    rig.die(power_cut=True)
    for path in ("a", "q/f", "made/deep/n") if lost == "file data" else ():
        status = (rig.tree / path).stat()
        os.truncate(rig.tree / path, 0)
        os.utime(rig.tree / path, ns=(status.st_atime_ns, status.st_mtime_ns))
    rig.restart()
    assert rig.seal().after_root == expected
    rig.close()


@pytest.mark.parametrize("power_cut", [False, True])
def test_work_that_a_person_did_after_the_crash_stays_in_the_tree(rig, power_cut):
    (rig.tree / "reverted").write_bytes(b"old")
    rig.open().submit(("edited", b"agent"), ("reverted", b"agent"), ("removed", b"x"), Remove("removed"))
    rig.die(power_cut=power_cut)
    theirs = {"edited": b"a person's", "reverted": b"old", "removed": b"again"}
    later = (rig.tree / "edited").stat().st_mtime + 5
    for name, data in theirs.items():
        (rig.tree / name).write_bytes(data)
        os.utime(rig.tree / name, (later, later))
    rig.restart()
    assert {path.name: path.read_bytes() for path in rig.tree.iterdir()} == theirs
    assert sorted(gaps(rig.seal())["outside-change"]) == sorted(theirs)


def test_displaced_bytes_survive_a_crash_before_they_are_stored(rig):
    (rig.tree / "f").write_bytes(b"old")
    rig.open().before("apply", lambda: (rig.tree / "f").write_bytes(b"a person's"))
    rig.before("sight", crash)
    with pytest.raises(Crash):
        rig.submit(("f", b"agent"))
    rig.die()
    rig.restart()
    assert os.listdir(rig.tree) == ["f"]
    assert rig.stored(sha256(b"a person's").hexdigest()) == b"a person's"


def test_nothing_reaches_the_tree_before_its_record_is_synced(rig, monkeypatch):
    (rig.tree / "f").write_bytes(b"old")
    rig.open()
    before, seen, real = root_of(rig.tree), [], durable.sync_data

    def sync(fd):
        seen.append((root_of(rig.tree), os.pread(fd, 1 << 22, 0)))
        real(fd)

    monkeypatch.setattr(durable, "sync_data", sync)
    result = rig.submit(("f", b"fresh bytes"), ("d/g", b""))
    ((tree, journal),) = seen
    assert tree == before
    assert all(part in journal for part in (b"old", b"fresh bytes", result.root.encode()))


def test_after_a_failed_sync_nothing_more_is_acknowledged(rig, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    rig.open()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        assert isinstance(rig.submit(("f", b"")), OutcomeUnknown)
    assert isinstance(rig.submit(("g", b"")), Damaged)
    assert os.listdir(rig.tree) == []


def test_a_seal_that_a_crash_kept_from_the_log_gets_there(rig, monkeypatch):
    rig.open()
    monkeypatch.setattr(rig.home.log, "append", lambda *_: crash())
    with pytest.raises(Crash):
        rig.workspace.seal(rig.interval)
    rig.die()
    rig.restart()
    assert rig.seal().status == "complete"


def test_a_real_kill_under_load_loses_nothing_that_was_acknowledged(site, client):
    interval, acknowledged = client.open(site.workspace), []
    pid = site.broker_pid()

    def write(writer):
        with site.client() as own, pytest.raises(ObserverError):
            for number in count():
                own.resume(site.workspace, interval.id).write(name := f"{writer}/{number}", name.encode())
                acknowledged.append(name)

    writers = [threading.Thread(target=write, args=(name,)) for name in "abcd"]
    for writer in writers:
        writer.start()
    wait_for(lambda: len(acknowledged) > 500)
    kill(pid)
    for writer in writers:
        writer.join()
    site("seal", status=3)
    recorded = {path for outcome, op, path in site.rows() if (outcome, op) == ("accepted", "write")}
    on_disk = {str(path.relative_to(site.workspace)) for path in site.workspace.glob("*/*")}
    assert set(acknowledged) <= recorded == on_disk
    assert all((site.workspace / name).read_text() == name for name in on_disk)
    assert list(site.gaps()) == ["crash"]
    assert site.verify(status=3)["after_root"] == root_of(site.workspace)


@pytest.mark.parametrize("broker", ["stopped", "running"])
@pytest.mark.parametrize("cut", [1, 20])
class TestJ3ACutJournal:
    def cut(self, site, broker, count):
        if broker == "stopped":
            site("broker", "stop")
        os.truncate(site.journal_file(), site.journal_file().stat().st_size - count)

    def test_loss_before_the_last_checkpoint_is_a_loud_refusal(self, site, broker, cut):
        site.run("echo 1 | observer write f")
        self.cut(site, broker, cut)
        size = site.journal_file().stat().st_size
        for _ in range(2):
            refusal = site.run("echo started", status=125)
            assert "which a checkpoint covers" in refusal.stderr
            assert refusal.stdout == ""
        assert site.journal_file().stat().st_size == size

    def test_later_loss_is_a_recorded_gap(self, site, broker, cut):
        interval = site("open").stdout.strip()
        site("write", "f", stdin=b"1")
        self.cut(site, broker, cut)
        site.run("true")
        assert site.json("seal", status=3)["status"] == "incomplete"
        assert "journal-cut" in site.gaps(interval)
        assert site.verify(interval, status=3)["after_root"] == root_of(site.workspace)


def test_a_lost_journal_is_never_a_silent_restart(site):
    site.run("true")
    assert "intact" in site("broker", "retire", status=1).stderr
    site("broker", "stop")
    shutil.rmtree(site.journal_file().parents[1])
    assert "observer broker retire" in site.run("true", status=125).stderr
    site("broker", "retire")
    site.run("true")
    assert list(site.gaps()) == ["history-lost"]
    site.run("true")
    assert site.verify()["gaps"] == []


@pytest.mark.parametrize("lost", ["key.pem", "log"])
def test_a_broker_does_not_start_without_its_key_or_its_log(site, lost):
    site.run("true")
    site("broker", "stop")
    (site.home / lost).rename(site.out / "away")
    assert "missing" in site("trust", status=1).stderr


def test_later_work_of_any_kind_survives_a_power_cut(rig, monkeypatch):
    for name in ("older", "secret"):
        (rig.tree / name).write_bytes(name.encode())
    (rig.tree / "d").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda real=clock.now: clock.later(real(), -3600))
        rig.open().submit(
            ("evil", b"x"), ("cfg", b"x"), Rename("d", "e"), Link("l", "a"), Remove("l"), Chmod("secret", 0o664)
        )
    rig.die(power_cut=True)
    subprocess.run(
        "rm evil; mv e d; touch d/new; ln -s a l; chmod 600 secret; mv older cfg", shell=True, cwd=rig.tree, check=True
    )
    theirs = root_of(rig.tree)
    rig.restart()
    assert rig.seal().after_root == theirs
