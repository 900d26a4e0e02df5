import errno
import os
import shutil
import threading
from hashlib import sha256
from itertools import count

import pytest

from broker.protocol.operations import Chmod, Link, Mkdir, Remove, Rename
from broker.worker import apply
from journal.errors import Damaged, OutcomeUnknown
from journal.storage import durable
from observer import ObserverError
from tests.support.bench import Bench, Crash, gaps
from tests.support.reference import root_of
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
    bench = Bench(folder)
    for path in ("a", "b", "c", "p/f", "p/only-p", "q/f", "q/only-q", "old/x", "keep/k"):
        (bench.tree / path).parent.mkdir(exist_ok=True)
        (bench.tree / path).write_text(path)
    return bench.open()


def crash():
    raise Crash


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_crash_at_each_step_of_an_apply_is_finished_by_the_next_start(tmp_path, monkeypatch, power_cut):
    unhurt = planted(tmp_path / "unhurt")
    expected = unhurt.submit(*BATCH).root
    unhurt.close()
    for point in count():
        bench, calls = planted(tmp_path / str(point)), count()

        def fatal(real, calls=calls, point=point):
            return lambda *arguments, **keywords: crash() if next(calls) == point else real(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(apply, "rename", fatal(apply.rename))
            for name in ("link", "symlink", "mkdir", "rmdir", "unlink"):
                patch.setattr(os, name, fatal(getattr(os, name)))
            try:
                bench.submit(*BATCH)
            except Crash:
                pass
            else:
                break
        bench.die(power_cut=power_cut)
        bench.restart()
        assert root_of(bench.tree) == expected, point
        assert gaps(bench.seal()) == {"crash": []}, point
        bench.close()
    assert point > 20


@pytest.mark.parametrize("lost", ["nothing", "everything", "file data"])
def test_after_a_power_cut_all_that_was_acknowledged_is_back(tmp_path, lost):
    bench = planted(tmp_path / "site")
    if lost == "everything":
        bench.worker.apply = lambda _: apply.Applied()
        bench.workspace.commit(together := [bench.submission(operation) for operation in BATCH])
        expected = together[-1].answer.root
    else:
        expected = [bench.submit(operation).root for operation in BATCH][-1]
    bench.die(power_cut=True)
    for path in ("a", "q/f", "made/deep/n") if lost == "file data" else ():
        status = (bench.tree / path).stat()
        os.truncate(bench.tree / path, 0)
        os.utime(bench.tree / path, ns=(status.st_atime_ns, status.st_mtime_ns))
    bench.restart()
    assert bench.seal().after_root == expected
    bench.close()


@pytest.mark.parametrize("power_cut", [False, True])
def test_work_that_a_person_did_after_the_crash_stays_in_the_tree(bench, power_cut):
    (bench.tree / "reverted").write_bytes(b"old")
    bench.open().submit(("edited", b"agent"), ("reverted", b"agent"), ("removed", b"x"), Remove("removed"))
    bench.die(power_cut=power_cut)
    theirs = {"edited": b"a person's", "reverted": b"old", "removed": b"again"}
    later = (bench.tree / "edited").stat().st_mtime + 5
    for name, data in theirs.items():
        (bench.tree / name).write_bytes(data)
        os.utime(bench.tree / name, (later, later))
    bench.restart()
    assert {path.name: path.read_bytes() for path in bench.tree.iterdir()} == theirs
    assert sorted(gaps(bench.seal())["outside-change"]) == sorted(theirs)


def test_displaced_bytes_survive_a_crash_before_they_are_stored(bench):
    (bench.tree / "f").write_bytes(b"old")
    bench.open().before("apply", lambda: (bench.tree / "f").write_bytes(b"a person's"))
    bench.before("sight", crash)
    with pytest.raises(Crash):
        bench.submit(("f", b"agent"))
    bench.die()
    bench.restart()
    assert os.listdir(bench.tree) == ["f"]
    assert bench.stored(sha256(b"a person's").hexdigest()) == b"a person's"


def test_nothing_reaches_the_tree_before_its_record_is_synced(bench, monkeypatch):
    (bench.tree / "f").write_bytes(b"old")
    bench.open()
    before, seen, real = root_of(bench.tree), [], durable.sync_data

    def sync(fd):
        seen.append((root_of(bench.tree), os.pread(fd, 1 << 22, 0)))
        real(fd)

    monkeypatch.setattr(durable, "sync_data", sync)
    result = bench.submit(("f", b"fresh bytes"), ("d/g", b""))
    ((tree, journal),) = seen
    assert tree == before
    assert all(part in journal for part in (b"old", b"fresh bytes", result.root.encode()))


def test_after_a_failed_sync_nothing_more_is_acknowledged(bench, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    bench.open()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        assert isinstance(bench.submit(("f", b"")), OutcomeUnknown)
    assert isinstance(bench.submit(("g", b"")), Damaged)
    assert os.listdir(bench.tree) == []


def test_a_seal_that_a_crash_kept_from_the_log_gets_there(bench, monkeypatch):
    bench.open()
    monkeypatch.setattr(bench.home.log, "append", lambda *_: crash())
    with pytest.raises(Crash):
        bench.workspace.seal(bench.interval)
    bench.die()
    bench.restart()
    assert bench.seal().status == "complete"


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
