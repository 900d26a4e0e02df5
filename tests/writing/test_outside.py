import mmap
import os
from hashlib import sha256
from pathlib import Path

import pytest

from broker.protocol.operations import Mkdir, Remove, Rename
from broker.worker import watch
from journal.errors import OutcomeUnknown
from tests.support.bench import gaps
from tests.support.site import wait_for


def test_a_persons_edits_are_recorded_as_theirs_while_the_interval_is_open(site):
    site.host("mkdir -p d/e; echo 1 > d/e/f; echo 1 > g")
    site("open")
    site.host("echo 2 > g")
    wait_for(lambda: ("outside", "write", "g") in site.rows())
    site.host("mv d moved; chmod 700 moved; ln -s g l; mkfifo p; rm g; mkdir g")
    assert site.json("seal")["status"] == "complete"
    assert {row["agent"] for row in site.json("show")["changes"]} == {"outside"}
    for row in (("remove", "d/e/f"), ("write", "moved/e/f"), ("link", "l"), ("special", "p"), ("mkdir", "g")):
        assert ("outside", *row) in site.rows()
    assert "gaps: outside-change" in " ".join(site.verify()["blocks"])


def test_edits_between_intervals_are_no_gap(site):
    site.run("true")
    site.host("echo 1 > f")
    site.run("true")
    newer, older = site.json("log")
    assert newer["before_root"] != older["after_root"]
    assert site.verify()["gaps"] == []


def change_and_restore(path):
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(b"for a moment")
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("way", ["in place", "through another link", "made and removed", "in a folder of the agent's"])
def test_a_change_that_is_undone_before_the_seal_is_a_gap(bench, tmp_path, way):
    (bench.tree / "f").write_bytes(b"same")
    os.link(bench.tree / "f", tmp_path / "other-name")
    bench.open().submit(Mkdir("made"), Rename("made", "d"))
    path = {"made and removed": "new", "in a folder of the agent's": "d/new"}.get(way, "f")
    if path == "f":
        change_and_restore(bench.tree / "f" if way == "in place" else tmp_path / "other-name")
    else:
        (bench.tree / path).touch()
        (bench.tree / path).unlink()
    assert gaps(bench.seal()) == {"outside-touch": [path]}


def test_the_rescan_finds_a_mapped_write(bench):
    (bench.tree / "f").write_bytes(b"before")
    with (bench.tree / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        bench.open()
        mapped[:] = b"after!"
        assert gaps(bench.seal()) == {"outside-change": ["f"]}


def test_a_refresh_of_gits_index_is_told_from_staging(site):
    site.host("git init -q; echo 1 > f; echo 2 > g; git add .; git commit -qm one")
    for version in (2, 4):
        site.host(f"git update-index --index-version {version}; touch -d '{version} hours ago' f")
        with site.held_run():
            site.host("git status")
        assert list(site.gaps()) == ["git-index-refresh"]
        assert site.verify()["blocks"] == []
    with site.held_run():
        site.host("git rm -q --cached g")
    assert site.gaps()["outside-change"] == [".git/index"]


def test_lost_events_are_a_gap(bench):
    bench.open()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 10):
        (bench.tree / str(number % 7)).mkdir()
        (bench.tree / str(number % 7)).rmdir()
    assert "events-lost" in gaps(bench.seal())


def test_a_folder_that_cannot_be_watched_is_a_gap(bench, monkeypatch):
    monkeypatch.setattr(watch, "inotify_add_watch", lambda *_: -1)
    assert gaps(bench.open().seal()) == {"unwatched": ["."]}


def test_a_workspace_that_is_swapped_for_another_is_a_gap(bench, tmp_path):
    bench.open()
    bench.tree.rename(tmp_path / "away")
    bench.tree.mkdir()
    assert gaps(bench.seal()) == {"unobserved": ["."]}
    bench.open().submit(("f", b""))
    assert os.listdir(bench.tree) == ["f"]


@pytest.mark.parametrize("request_", [("f", b"agent"), Remove("f"), Rename("g", "f"), ("new", b"agent")], ids=range(4))
def test_an_edit_an_instant_before_the_apply_is_stored(bench, request_):
    name = "new" if request_ == ("new", b"agent") else "f"
    for existing in "fg":
        (bench.tree / existing).write_bytes(b"old")
    bench.open().before("apply", lambda: (bench.tree / name).write_bytes(b"a person's"))
    assert bench.submit(request_).conflicts == (name,)
    assert bench.stored(sha256(b"a person's").hexdigest()) == b"a person's"
    summary = bench.seal()
    assert (summary.status, gaps(summary)["conflict"]) == ("complete", [name])
    assert not list(bench.tree.glob(".observer*"))


def test_an_edit_while_the_old_bytes_are_being_stored_denies_the_write(bench):
    (bench.tree / "f").write_bytes(b"old")
    bench.open().before("read", lambda: (bench.tree / "f").write_bytes(b"a person's"))
    assert bench.submit(("f", b"agent")).reason == "conflict"
    assert (bench.tree / "f").read_bytes() == b"a person's"


def test_a_batch_that_cannot_be_finished_is_taken_back(bench):
    (bench.tree / "d").mkdir()
    for name in "abc":
        (bench.tree / name).write_bytes(name.encode())
    batch = [("a", b"new"), Rename("b", "c"), ("x/y", b""), Remove("d")]
    bench.open().before("apply", (bench.tree / "d" / "a person's").touch)
    for _ in ("first", "retry"):
        assert isinstance(bench.submit(*batch, id="x"), OutcomeUnknown)
    assert {p.name: p.is_dir() or p.read_text() for p in bench.tree.iterdir()} == {
        "a": "a",
        "b": "b",
        "c": "c",
        "d": True,
    }
    summary = bench.seal()
    assert (summary.status, summary.counts.accepted, summary.counts.unresolved) == ("incomplete", 0, 1)
