import json

import pytest

from broker.protocol.operations import Link, Mkdir, Remove, Rename
from journal import clock
from journal.errors import Denied, WrongCall
from journal.rules import Globs
from tests.support.bench import gaps


def outcome(answer):
    return answer.reason if isinstance(answer, Denied) else "accepted"


def test_a_scope_ends_at_a_whole_name(bench):
    bench.open(scope=("src", "README"))
    paths = ["src/a", "README", "src-old/a", "README.md", "src/../a", "../work/src/a", str(bench.tree / "src/a")]
    assert [outcome(bench.submit((path, b""))) for path in paths] == ["accepted"] * 2 + ["scope"] * 2 + ["path"] * 3
    assert outcome(bench.submit(Rename("src/a", "a"))) == "scope"
    assert sorted(path.name for path in bench.tree.iterdir()) == ["README", "src"]


def test_no_link_is_followed(bench, tmp_path):
    outside = tmp_path / "work-outside"
    outside.mkdir()
    (outside / "f").write_bytes(b"mine")
    bench.open().submit(Link("d", str(outside)), Link("l", str(outside / "f")))
    for operation in (("d/f", b"x"), Remove("d/f"), Mkdir("d/new"), Rename("d/f", "stolen"), Rename("l", "d/l")):
        assert outcome(bench.submit(operation)) == "link"
    assert outcome(bench.submit(("l", b"x"), Remove("d", recursive=True))) == "accepted"
    assert {path.name: path.read_bytes() for path in outside.iterdir()} == {"f": b"mine"}
    assert gaps(bench.seal()) == {}


@pytest.mark.parametrize("moment", ["read", "stage", "apply"])
def test_a_link_swapped_in_mid_request_reaches_nothing_outside(bench, tmp_path, moment):
    outside = tmp_path / "outside"
    for folder in (outside, bench.tree / "d"):
        folder.mkdir()
        (folder / "f").write_bytes(folder.name.encode())

    def swap():
        (bench.tree / "d").rename(bench.tree / "was-d")
        (bench.tree / "d").symlink_to(outside)

    bench.open().before(moment, swap)
    assert isinstance(bench.submit(("d/f", b"agent")), Exception)
    bench.seal()
    assert [(path.name, path.read_bytes()) for path in outside.iterdir()] == [("f", b"outside")]
    assert b"outside" not in [bench.stored(sha256) for sha256 in stored_digests(bench)]


def stored_digests(bench):
    return {json.loads(line)["sha256"] for line in bench.bundle(contents=True) if line.startswith(b'{"data"')}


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
def test_a_pattern_that_would_deny_nothing_is_an_error(bench, pattern):
    with pytest.raises(WrongCall, match="pattern"):
        bench.open(deny=(pattern,))


def test_a_folder_cannot_carry_files_past_a_pattern(bench):
    (bench.tree / "conf").mkdir()
    (bench.tree / "conf" / "prod.key").write_bytes(b"")
    bench.open(deny=("*.key", "/ci/*.yml"), allow=("test.key",))
    assert outcome(bench.submit(("test.key", b""), ("draft/job.yml", b""))) == "accepted"
    for operation in (Rename("conf", "other"), Remove("conf", recursive=True), Rename("draft", "ci")):
        assert outcome(bench.submit(operation)) == "deny-pattern"


def test_quotas_and_operations(bench):
    bench.open(max_file_bytes=4, max_bytes=6, max_changes=3, operations=("write", "mkdir"))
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
    assert [outcome(bench.submit(request)) for request in requests] == [
        *("quota", "accepted", "quota", "accepted", "operation", "quota", "accepted", "quota")
    ]
    assert bench.seal().counts.denied == 5


def test_authority_expires(bench, monkeypatch):
    assert outcome(bench.open(lifetime=60).submit(("a", b""))) == "accepted"
    later = clock.later(clock.now(), 61)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert outcome(bench.submit(("b", b""))) == "expired"
    assert bench.seal().counts.accepted == 1


def test_an_upload_over_the_quota_is_denied_and_not_kept(site):
    site("open", "--max-bytes", "1M")
    assert "limit of 1048576" in site("write", "big", stdin=bytes(20 << 20), status=1).stderr
    (row,) = site.json("show")["changes"]
    assert (row["outcome"], row["reason"], row["path"]) == ("denied", "quota", "big")
    assert sum(path.stat().st_size for path in site.home.rglob("*") if path.is_file()) < 1 << 20
