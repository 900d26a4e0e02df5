import json

import pytest

from broker.protocol.operations import Link, Mkdir, Remove, Rename
from journal import clock
from journal.errors import Denied, WrongCall
from journal.rules import Globs
from tests.support.rig import gaps


def outcome(answer):
    return answer.reason if isinstance(answer, Denied) else "accepted"


def test_a_scope_ends_at_a_whole_name(rig):
    rig.open(scope=("src", "README"))
    paths = ["src/a", "README", "src-old/a", "README.md", "src/../a", "../work/src/a", str(rig.tree / "src/a")]
    assert [outcome(rig.submit((path, b""))) for path in paths] == ["accepted"] * 2 + ["scope"] * 2 + ["path"] * 3
    assert outcome(rig.submit(Rename("src/a", "a"))) == "scope"
    assert sorted(path.name for path in rig.tree.iterdir()) == ["README", "src"]


def test_no_link_is_followed(rig, tmp_path):
    outside = tmp_path / "work-outside"
    outside.mkdir()
    (outside / "f").write_bytes(b"mine")
    rig.open().submit(Link("d", str(outside)), Link("l", str(outside / "f")))
    for operation in (("d/f", b"x"), Remove("d/f"), Mkdir("d/new"), Rename("d/f", "stolen"), Rename("l", "d/l")):
        assert outcome(rig.submit(operation)) == "link"
    assert outcome(rig.submit(("l", b"x"), Remove("d", recursive=True))) == "accepted"
    assert {path.name: path.read_bytes() for path in outside.iterdir()} == {"f": b"mine"}
    assert gaps(rig.seal()) == {}


@pytest.mark.parametrize("moment", ["read", "stage", "apply"])
def test_a_link_swapped_in_mid_request_reaches_nothing_outside(rig, tmp_path, moment):
    outside = tmp_path / "outside"
    for folder in (outside, rig.tree / "d"):
        folder.mkdir()
        (folder / "f").write_bytes(folder.name.encode())

    def swap():
        (rig.tree / "d").rename(rig.tree / "was-d")
        (rig.tree / "d").symlink_to(outside)

    rig.open().before(moment, swap)
    assert isinstance(rig.submit(("d/f", b"agent")), Exception)
    rig.seal()
    assert [(path.name, path.read_bytes()) for path in outside.iterdir()] == [("f", b"outside")]
    assert b"outside" not in [rig.stored(sha256) for sha256 in stored_digests(rig)]


def stored_digests(rig):
    return {json.loads(line)["sha256"] for line in rig.bundle(contents=True) if line.startswith(b'{"data"')}


@pytest.mark.parametrize(
    ("pattern", "covered", "spared"),
    [
        (".env", [".env", "a/.env", "a\nb/.env", ".env/x"], [".envrc", "x.env", ".env\n"]),
        ("*.pem", ["k.pem", "a/b/k.pem", "a\n.pem", "\0ff.pem"], ["k.pem.txt"]),
        ("/build", ["build", "build/a"], ["src/build", "builder"]),
        ("secrets/", ["secrets", "a/secrets/b"], ["secrets.txt"]),
        ("a/*", ["a/b", "a/b/c"], ["a", "b/a/c"]),
        ("a/**/z", ["a/z", "a/b/c/z"], ["z"]),
    ],
)
def test_patterns_read_as_in_gitignore(pattern, covered, spared):
    globs = Globs([pattern])
    assert [path for path in covered + spared if globs.match(path)] == covered


@pytest.mark.parametrize("pattern", ["", "#x", "!x", "./x", "../x", "x\\", "[z-a]", "/"])
def test_a_pattern_that_would_deny_nothing_is_an_error(rig, pattern):
    with pytest.raises(WrongCall, match="pattern"):
        rig.open(deny=(pattern,))


def test_a_folder_cannot_carry_files_past_a_pattern(rig):
    (rig.tree / "conf").mkdir()
    (rig.tree / "conf" / "prod.key").write_bytes(b"")
    rig.open(deny=("*.key", "/ci/*.yml"), allow=("test.key",))
    assert outcome(rig.submit(("test.key", b""), ("draft/job.yml", b""))) == "accepted"
    for operation in (Rename("conf", "other"), Remove("conf", recursive=True), Rename("draft", "ci")):
        assert outcome(rig.submit(operation)) == "deny-pattern"


def test_quotas_and_operations(rig):
    rig.open(max_file_bytes=4, max_bytes=6, max_changes=3, operations=("write", "mkdir"))
    requests = [
        ("a", b"12345"),
        ("a", b"1234"),
        ("b", b"123"),
        ("b", b"12"),
        Remove("a"),
        ("c/d", b""),
        Mkdir("c"),
        Mkdir("e"),
    ]
    assert [outcome(rig.submit(request)) for request in requests] == [
        *("quota", "accepted", "quota", "accepted", "operation", "quota", "accepted", "quota")
    ]
    assert rig.seal().counts.denied == 5


def test_authority_expires(rig, monkeypatch):
    assert outcome(rig.open(lifetime=60).submit(("a", b""))) == "accepted"
    later = clock.later(clock.now(), 61)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert outcome(rig.submit(("b", b""))) == "expired"
    assert rig.seal().counts.accepted == 1


def test_an_upload_over_the_quota_is_denied_and_not_kept(site):
    site("open", "--max-bytes", "1M")
    assert "limit of 1048576" in site("write", "big", stdin=bytes(20 << 20), status=1).stderr
    (row,) = site.json("show")["changes"]
    assert (row["outcome"], row["reason"], row["path"]) == ("denied", "quota", "big")
    assert sum(path.stat().st_size for path in site.home.rglob("*") if path.is_file()) < 1 << 20


def test_a_link_cannot_stand_in_for_a_folder_on_the_way_to_a_denied_path(rig):
    rig.open(deny=("conf/prod.toml",)).submit(("t/prod.toml", b""), Link("l", "t"))
    assert [outcome(rig.submit(way)) for way in (Link("conf", "t"), Rename("l", "conf"))] == ["protected"] * 2


def test_a_pattern_may_be_an_absolute_path_in_the_workspace(site):
    site("open", "--deny", site.workspace / "docs")
    site("write", "docs/f", status=1)


def test_a_huge_denied_request_makes_a_small_record(rig):
    before = rig.open().workspace.describe([])[1]
    assert outcome(rig.submit(*[Remove("x" * 4000)] * 1000)) == "path"
    assert rig.workspace.describe([])[1] - before < 12_000
