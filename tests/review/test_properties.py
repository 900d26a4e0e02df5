"""Random changes under `run`, and what `diff`, `checkout` and `undo` make of them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from observer.review import lines
from tests.support.reference import root_of

CHANGES = Path(__file__).with_name("changes.py")
SEEDS = range(int(os.environ.get("SEEDS", "4")))


def as_person(site, seed, count):
    site.host(f"python3 {site.out}/changes.py {seed} {count}")


def as_agent(site, seed, count):
    site.agent(f"observer-python {site.out}/changes.py {seed} {count}", "--read", site.out / "changes.py")


def files_of(top):
    found = (path for path in top.rglob("*") if path.is_symlink() or path.is_file())
    return {
        path.relative_to(top): os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in found
    }


@pytest.fixture
def planted(site, request):
    shutil.copy(CHANGES, site.out)
    as_person(site, f"start-{request.node.callspec.params['seed']}", 80)
    return site


@pytest.mark.parametrize("seed", SEEDS)
def test_undo_diff_and_checkout_agree_with_the_trees(planted, seed):
    site, before = planted, root_of(planted.workspace)
    times = {path: path.lstat().st_mtime_ns for path in site.workspace.rglob("*") if not path.is_dir()}
    subprocess.run(["cp", "-a", site.workspace, copy := site.out / "copy"], check=True)
    as_agent(site, seed, 10 + 20 * (seed % 4))
    interval, after = site.json("show"), root_of(site.workspace)

    with (site.out / "patch").open("wb") as patch:
        assert site.start("diff", stdout=patch).wait() == 0
    subprocess.run(["git", "apply", "--allow-empty", "--whitespace=nowarn", "../patch"], cwd=copy, check=True)
    assert files_of(copy) == files_of(site.workspace)

    site("checkout", site.out / "earlier", "--before")
    site("undo", "--yes")
    assert root_of(site.workspace) == root_of(site.out / "earlier") == before
    named = [
        os.fsdecode(row[key].encode().replace(b"\0ff", b"\xff"))
        for row in interval["changes"]
        for key in ("path", "to")
        if key in row
    ]
    untouched = [path for path in times if not any(path.is_relative_to(site.workspace / each) for each in named)]
    assert [path.lstat().st_mtime_ns for path in untouched] == [times[path] for path in untouched]
    assert site.verify()["after_root"] == before

    site("undo", "--yes")
    assert root_of(site.workspace) == after
    assert site.json("fsck")["clean"]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_byte_of_somebody_elses_later_work_is_lost(planted, seed):
    site = planted
    as_agent(site, seed, 40)
    interval = site.json("show")["id"]
    as_agent(site, f"other-{seed}", 6)
    as_person(site, f"person-{seed}", 8)
    root = root_of(site.workspace)

    def marks():
        texts = [each[0] for each in files_of(site.workspace).values() if isinstance(each, tuple)]
        return {mark for text in texts for mark in re.findall(rb"<(?:other|person)-[^>]*>", text)}

    theirs = marks()
    assert theirs
    for ways in ([], ["--merge"], ["--skip"], ["--merge", "--skip"], ["--force"]):
        result = json.loads(site("undo", interval, "--yes", "--json", *ways, status=None).stdout)
        assert "--force" in ways or marks() == theirs, ways
        if result["undone"]:
            site("undo", "--yes")
        assert root_of(site.workspace) == root, ways


LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n", b"d\n", b"e\n", b"\n"]), max_size=14)


@given(LINES, LINES)
def test_edits_lead_from_the_old_lines_to_the_new(old, new):
    made, at = [], 0
    for edit in lines.edits(old, new):
        assert edit.start >= at and len(made) + edit.start - at == edit.new_start
        made, at = [*made, *old[at : edit.start], *new[edit.new_start : edit.new_end]], edit.end
    assert made + old[at:] == new


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 9), st.booleans()), max_size=6))
def test_a_merge_has_both_sides_changes_or_gives_up(changes):
    base = [b"%d\n" % number for number in range(10)]
    sides = [list(base), list(base)]
    for side, place, removes in changes:
        sides[side][place] = b"" if removes else b"%d\nside %d at %d\n" % (place, side, place)
    one, other = (b"".join(side) for side in sides)
    merged = lines.merge(b"".join(base), one, other)
    if merged is None:
        touched = [{place for side, place, _ in changes if side == each} for each in (0, 1)]
        assert any(abs(a - b) <= 1 for a in touched[0] for b in touched[1])
    else:
        ours, theirs, old = (set(lines.lines_of(text)) for text in (one, other, b"".join(base)))
        assert set(lines.lines_of(merged)) == (ours & theirs) | (ours | theirs) - old
