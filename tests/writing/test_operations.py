import io
import os
import random
from hashlib import sha256

import pytest

from observer import ABSENT, Denied
from tests.support.reference import root_of


def digest(data):
    return sha256(data).hexdigest()


def denial(action, *arguments, **keywords):
    with pytest.raises(Denied) as caught:
        action(*arguments, **keywords)
    return caught.value.reason


def test_each_operation_reaches_the_tree_and_the_record(site, client):
    tree = site.workspace
    site.host("echo old > script; chmod 755 script; mkdir -p gone/deep; echo x > gone/deep/f")
    with client.open(tree) as interval:
        interval.write("script", b"new")
        interval.write("a/b/c", b"", mode=0o600)
        interval.mkdir("empty", mode=0o700)
        interval.link("link", "../nowhere")
        interval.chmod("a/b/c", 0o640)
        interval.rename("a", "z")
        last = interval.remove("gone", recursive=True)
    assert site.host("find . -mindepth 1 -printf '%p %y %m %l\n' | sort").splitlines() == [
        "./empty d 700 ",
        "./link l 777 ../nowhere",
        "./script f 755 ",
        "./z d 755 ",
        "./z/b d 755 ",
        "./z/b/c f 640 ",
    ]
    assert last.root == interval.summary.after_root == root_of(tree) == site.verify()["after_root"]
    assert [(op, path) for _, op, path in site.rows()] == [
        ("write", "script"),
        ("mkdir", "a"),
        ("mkdir", "a/b"),
        ("write", "a/b/c"),
        ("mkdir", "empty"),
        ("link", "link"),
        ("chmod", "a/b/c"),
        ("rename", "a"),
        ("remove", "gone/deep/f"),
        ("remove", "gone/deep"),
        ("remove", "gone"),
    ]
    assert interval.summary.gaps == []


@pytest.mark.parametrize("size", [10, 256 << 10, (256 << 10) + 1, 9_000_001])
def test_old_and_new_bytes_are_both_stored(site, client, size):
    old, new = (random.Random(seed).randbytes(size) for seed in (1, 2))
    (site.workspace / "f").write_bytes(old)
    with client.open(site.workspace) as interval:
        assert interval.write("f", io.BytesIO(new)).sha256 == (digest(new),)
        assert (site.workspace / "f").read_bytes() == new
        interval.remove("f")
    assert [site.start("cat", digest(data)).communicate()[0] == data for data in (old, new)] == [True, True]
    assert not list((site.home / "spool").iterdir())


def test_expect_makes_a_write_conditional(site, client):
    with client.open(site.workspace) as interval:
        assert denial(interval.write, "f", b"0", expect=digest(b"")) == "expectation"
        interval.write("f", b"1", expect=ABSENT)
        assert denial(interval.write, "f", b"2", expect=ABSENT) == "expectation"
        (site.workspace / "f").write_bytes(b"a person's")
        assert denial(interval.write, "f", b"2", expect=digest(b"1")) == "expectation"
        interval.write("f", b"3", expect=digest(b"a person's").upper())
    assert (site.workspace / "f").read_bytes() == b"3"


def test_a_batch_applies_wholly_or_not_at_all(site, client):
    site.host("mkdir p; echo 1 > p/f; echo 2 > p/g")
    with client.open(site.workspace, deny=["*.key"]) as interval:
        before = root_of(site.workspace)
        batch = interval.batch()
        batch.rename("p", "q")
        batch.write("q/f", b"3")
        batch.remove("q/g")
        batch.write("p/new", b"4")
        spoiled = interval.batch()
        spoiled.remove("p/f")
        spoiled.write("p/x.key", b"")
        assert denial(spoiled.apply) == "deny-pattern"
        assert root_of(site.workspace) == before
        batch.apply()
    assert site.host("grep -r . | sort") == "p/new:4\nq/f:3\n"
    assert [site("cat", digest(old)).stdout for old in (b"1\n", b"2\n")] == ["1\n", "2\n"]
    assert (interval.summary.counts.accepted, interval.summary.counts.denied, interval.summary.gaps) == (1, 1, [])


def test_what_the_tree_does_not_allow_is_denied(site, client):
    site.host("mkdir -p d/e; touch f; ln -s f l")
    with client.open(site.workspace) as interval:
        assert denial(interval.write, "d", b"") == "is-a-folder"
        assert denial(interval.write, "f/x", b"") == "not-a-folder"
        assert denial(interval.write, "x", b"", mode=0o4755) == "mode"
        assert denial(interval.write, ".observer-aside-0", b"") == "path"
        assert denial(interval.remove, "d") == "not-empty"
        assert denial(interval.remove, "nothing") == "missing"
        assert denial(interval.rename, "d", "d/e/d") == "path"
        assert denial(interval.rename, "d", "f") == "exists"
        assert denial(interval.rename, "f", "l", replace=False) == "exists"
        assert denial(interval.mkdir, "f") == "exists"
        assert denial(interval.mkdir, "/".join("x" * 128)) == "path"
        assert denial(interval.chmod, "l", 0o600) == "mode"
        assert denial(interval.chmod, "f", 0o2755) == "mode"
        assert denial(interval.link, "x", "") == "path"
    assert interval.summary.before_root == interval.summary.after_root == root_of(site.workspace)
    assert interval.summary.counts.denied == 14


def test_other_names_of_a_hard_linked_file_keep_their_bytes_and_mode(site, client):
    site.host("echo s > ../s; chmod 644 ../s; for name in a b c d e; do ln ../s $name; done")
    with client.open(site.workspace) as interval:
        interval.write("a", b"x")
        interval.chmod("b", 0o700)
        interval.remove("c")
        interval.rename("d", "moved")
    assert site.host("cat ../s b; stat -c %a ../s b e") == "s\ns\n644\n700\n644\n"
    assert interval.summary.gaps == []


def test_odd_names_work_verify_and_print_as_inert_text(site, client):
    names = ["é ü.txt", "new\nline", "\x1b[31mred", os.fsdecode(b"\xff\xfe"), "-rf", "100%", "\u202egpj.exe", "\x9b2J"]
    with client.open(site.workspace, name="\x1b]0;title\a") as interval:
        for name in names:
            interval.write(f"{name}/{name}", b"x")
        interval.link("link", os.fsdecode(b"\xff\x1b"))
        assert denial(interval.remove, "\x1b[2J") == "missing"
    assert sorted(os.listdir(site.workspace)) == sorted([*names, "link"])
    assert site.verify()["after_root"] == root_of(site.workspace)
    for text in (site("show").stdout, site("log").stdout, site("show", "--json").stdout):
        assert text.replace("\n", "").isprintable()
    assert r"write \xff\xfe/\xff\xfe" in site("show").stdout


def test_a_removal_of_many_files_does_not_drown_the_watch(site, client):
    (site.workspace / "many").mkdir()
    for number in range(9000):
        (site.workspace / "many" / str(number)).write_bytes(b"%d" % number)
    with client.open(site.workspace) as interval:
        interval.remove("many", recursive=True)
    assert os.listdir(site.workspace) == []
    assert site.verify()["gaps"] == []
