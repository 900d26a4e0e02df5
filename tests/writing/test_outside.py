import mmap
import os
from hashlib import sha256
from pathlib import Path

import pytest

from broker.protocol.operations import Mkdir, Remove, Rename
from broker.worker import watch
from journal.errors import Busy, OutcomeUnknown
from tests.support.rig import gaps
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
def test_a_change_that_is_undone_before_the_seal_is_a_gap(rig, tmp_path, way):
    (rig.tree / "f").write_bytes(b"same")
    os.link(rig.tree / "f", tmp_path / "other-name")
    rig.open().submit(Mkdir("made"), Rename("made", "d"))
    path = {"made and removed": "new", "in a folder of the agent's": "d/new"}.get(way, "f")
    if path == "f":
        change_and_restore(rig.tree / "f" if way == "in place" else tmp_path / "other-name")
    else:
        (rig.tree / path).touch()
        (rig.tree / path).unlink()
    assert gaps(rig.seal()) == {"outside-touch": [path]}


def test_the_rescan_finds_a_mapped_write(rig):
    (rig.tree / "f").write_bytes(b"before")
    with (rig.tree / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        rig.open()
        mapped[:] = b"after!"
        assert gaps(rig.seal()) == {"outside-change": ["f"]}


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


def test_lost_events_are_a_gap(rig):
    rig.open()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 10):
        (rig.tree / str(number % 7)).mkdir()
        (rig.tree / str(number % 7)).rmdir()
    assert "events-lost" in gaps(rig.seal())


def test_a_folder_that_cannot_be_watched_is_a_gap(rig, monkeypatch):
    monkeypatch.setattr(watch, "inotify_add_watch", lambda *_: -1)
    assert gaps(rig.open().seal()) == {"unwatched": ["."]}


def test_a_workspace_that_is_swapped_for_another_is_a_gap(rig, tmp_path):
    rig.open()
    rig.tree.rename(tmp_path / "away")
    rig.tree.mkdir()
    assert gaps(rig.seal()) == {"unobserved": ["."]}
    rig.open().submit(("f", b""))
    assert os.listdir(rig.tree) == ["f"]


@pytest.mark.parametrize("request_", [("f", b"agent"), Remove("f"), Rename("g", "f"), ("new", b"agent")], ids=range(4))
def test_an_edit_an_instant_before_the_apply_is_stored(rig, request_):
    name = "new" if request_ == ("new", b"agent") else "f"
    for existing in "fg":
        (rig.tree / existing).write_bytes(b"old")
    rig.open().before("apply", lambda: (rig.tree / name).write_bytes(b"a person's"))
    assert rig.submit(request_).conflicts == (name,)
    assert rig.stored(sha256(b"a person's").hexdigest()) == b"a person's"
    summary = rig.seal()
    assert (summary.status, gaps(summary)["conflict"]) == ("complete", [name])
    assert not list(rig.tree.glob(".observer*"))


def test_an_edit_while_the_old_bytes_are_being_stored_denies_the_write(rig):
    (rig.tree / "f").write_bytes(b"old")
    rig.open().before("read", lambda: (rig.tree / "f").write_bytes(b"a person's"))
    assert rig.submit(("f", b"agent")).reason == "conflict"
    assert (rig.tree / "f").read_bytes() == b"a person's"


def test_a_batch_that_cannot_be_finished_is_taken_back(rig):
    (rig.tree / "d").mkdir()
    for name in "abc":
        (rig.tree / name).write_bytes(name.encode())
    batch = [("a", b"new"), Rename("b", "c"), ("x/y", b""), Remove("d")]
    rig.open().before("apply", (rig.tree / "d" / "a person's").touch)
    for _ in ("first", "retry"):
        assert isinstance(rig.submit(*batch, id="x"), OutcomeUnknown)
    assert {p.name: p.is_dir() or p.read_text() for p in rig.tree.iterdir()} == {
        "a": "a",
        "b": "b",
        "c": "c",
        "d": True,
    }
    summary = rig.seal()
    assert (summary.status, summary.counts.accepted, summary.counts.unresolved) == ("incomplete", 0, 1)


def test_what_is_written_to_a_file_after_it_was_replaced_is_stored(rig):
    with (rig.tree / "log").open("ab", buffering=0) as held:
        rig.open().submit(("log", b"agent"))
        held.write(b"a person's")
        assert gaps(rig.seal()) == {"conflict": ["log"]}
    assert rig.stored(sha256(b"a person's").hexdigest()) == b"a person's"


def test_nothing_is_written_to_a_workspace_that_was_moved_away(rig, tmp_path):
    rig.open()
    rig.tree.rename(tmp_path / "away")
    rig.tree.mkdir()
    assert rig.submit(("f", b"")).reason == "moved"
    with pytest.raises(Busy, match="seal that first"):
        rig.open()
    assert os.listdir(tmp_path / "away") == os.listdir(rig.tree) == []


@pytest.mark.parametrize("change", ["chmod 777 .git/index", "ln -s /nowhere .git/index.lock"])
def test_only_a_plain_refresh_passes_for_one(site, change):
    site.host("git init -q; echo 1 > f; git add f")
    with site.held_run():
        site.host(change)
    assert "outside-change" in site.gaps()
