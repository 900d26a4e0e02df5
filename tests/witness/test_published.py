"""Far heads, published logs and audits."""

import json
import shutil
from functools import partialmethod
from http.server import SimpleHTTPRequestHandler

import pytest

from journal.log.tiles import ENTRIES, Tile, tiles_between
from tests.support.logs import lengthen
from tests.support.site import wait_for
from tests.support.web import serving
from tests.support.witnesses import configure


def admit(site, bundle, *more, status=0):
    (site.out / "policy.toml").touch()
    return site(
        "admit",
        site.out / bundle,
        "--store",
        site.out / "store.db",
        "--policy",
        site.out / "policy.toml",
        *more,
        status=status,
    )


def let_time_pass(site, intervals):
    site("broker", "stop")
    lengthen(site.home, intervals)


@pytest.fixture
def far_apart(site):
    """The store has admitted a late interval, and an early one is still to come."""
    site.run("true", "--bundle", site.out / "early")
    let_time_pass(site, 300)
    site.store()
    site.run("true", "--bundle", site.out / "late")
    admit(site, "late")
    return site


@pytest.mark.parametrize("source", ["file", "folder", "address"])
def test_far_heads_are_undecidable_until_a_proof_joins_them(far_apart, source):
    site = far_apart
    assert "`observer proof 604 2`" in admit(site, "early", status=3).stderr
    assert site.json("verify", site.out / "early", "--trust", site.trust(), status=3)["verdict"] == "unconnected"
    site.run("true")
    admit(site, "early", "--proof", site.save("half.json", "proof", "604"), status=3)
    site("publish", site.out / "log")
    with serving(files_of(site.out)) as web:
        given = {
            "file": site.save("proof.json", "proof", "604", "2"),
            "folder": site.out / "log",
            "address": f"http://{web.place}/log/",
        }
        site("verify", site.out / "early", "--trust", site.trust(), "--proof", given[source])
        admit(site, "early", "--proof", given[source])
    assert len(web.seen) < 20


def files_of(folder):
    return type(
        "Files",
        (SimpleHTTPRequestHandler,),
        {"__init__": partialmethod(SimpleHTTPRequestHandler.__init__, directory=folder)},
    )


def test_a_far_fork_is_refused_with_the_proof_of_either_branch(site):
    site("trust")
    site("broker", "stop")
    shutil.copytree(site.home, site.out / "copy")
    site.run("true", "--bundle", site.out / "rival")
    let_time_pass(site, 300)
    theirs = site.save("theirs.json", "proof", "2", "602")
    site("broker", "stop")
    shutil.rmtree(site.home)
    (site.out / "copy").rename(site.home)
    lengthen(site.home, 301)
    site.store()
    for proof in (theirs, site.save("ours.json", "proof", "2", "602")):
        assert "forked" in admit(site, "rival", "--proof", proof, status=1).stderr
    forged = json.loads(proof.read_text())
    forged["since"][0]["root"] = json.loads(theirs.read_text())["since"][0]["root"]
    proof.write_text(json.dumps(forged))
    assert "is not valid" in admit(site, "rival", "--proof", proof, status=1).stderr


class TestAudit:
    @pytest.fixture(autouse=True)
    def published(self, site):
        site.store()
        for name in ("shown", "given", "withheld"):
            site.run("true", "--bundle", site.out / name)
        admit(site, "shown")
        self.withheld, self.open = site.json("show")["id"], site("open").stdout.strip()
        site("publish", site.out / "log")
        self.entries = site.out / "log/tile/entries/000.p/7"

    def audit(self, site, *more, status=1):
        return site("audit", site.out / "log", *more, "--store", site.out / "store.db", "--json", status=status)

    def test_it_lists_what_was_never_sealed_or_shown(self, site):
        found = json.loads(self.audit(site, site.out / "given").stdout)
        assert (found["never_sealed"], found["never_shown"], found["intervals"]) == ([self.open], [self.withheld], 4)
        self.audit(site, "--since", "7", status=0)
        assert "beyond the published log" in self.audit(site, "--since", "8", status=2).stderr

    @pytest.mark.parametrize("cheat", ["deletion", "reordering", "replay"])
    def test_altered_leaves_are_detected(self, site, cheat):
        data, entries = self.entries.read_bytes(), []
        while data:
            entries.append(data[: 2 + int.from_bytes(data[:2])])
            data = data[len(entries[-1]) :]
        altered = {
            "deletion": entries[:4] + entries[6:],
            "reordering": entries[2:] + entries[:2],
            "replay": entries[:2] * 4,
        }
        self.entries.write_bytes(b"".join(altered[cheat]))
        assert json.loads(self.audit(site).stdout)["error"] == "bad-evidence"

    def test_a_missing_file_is_undecidable_and_a_shorter_log_is_refused(self, site):
        self.entries.unlink()
        assert "lacks its file" in self.audit(site, status=3).stderr
        site.run("true", "--bundle", site.out / "later")
        admit(site, "later")
        assert "it was cut" in self.audit(site).stderr

    def test_another_log_is_never_published_over_it(self, site):
        other = {"OBSERVER_HOME": str(site.out / "other")}
        assert "another log" in site("publish", site.out / "log", env=other, status=1).stderr
        site("broker", "stop", env=other)


def test_only_a_witness_shows_that_a_published_log_is_stale(site, ours):
    ours.add(unpinned := site.save("unpinned.json", "trust"))
    configure(site, ours.setting("them"))
    audit = ("audit", site.out / "log", "--trust", site.trust())
    site("publish", site.out / "log")
    site(*audit, "--witness", ours.url, status=3)
    site.run("true", "--bundle", site.out / "hidden")
    assert "not checked: that this is the latest log" in site(*audit).stdout
    (saved := site.out / "checkpoint").write_text(site.json("witness", "logs", *ours.home)[0]["checkpoint"])
    for source in (ours.url, saved):
        assert "it was cut" in site(*audit, "--witness", source, status=1).stderr
    assert "no pinned witness" in site(*audit[:-1], unpinned, "--witness", saved, status=3).stderr
    site("publish", site.out / "log")
    found = site.json(*audit, "--witness", ours.url, status=1)
    assert (len(found["never_shown"]), found["witnessed"][0]["size"], found["not_checked"]) == (1, 2, [])
    saved.write_text(saved.read_text().replace("\n2\n", "\n1\n"))
    assert "is not valid" in site(*audit, "--witness", saved, status=1).stderr


def test_the_broker_keeps_its_log_published_across_tiles_and_rotations(site):
    first = site.save("first.json", "trust")
    let_time_pass(site, 127)
    (site.home / "broker.toml").write_text(f'publish = "{site.out}/log"')
    checkpoint = site.out / "log/checkpoint"
    for command, size in ((["trust"], 254), (["broker", "rotate"], 255), (["run", "--", "true"], 257)):
        site(*command)
        wait_for(lambda size=size: checkpoint.exists() and checkpoint.read_text().split()[1] == str(size))
    wait_for(lambda: not (site.out / "log/tile/0/000.p").exists())
    assert (site.out / "log/tile/1/000.p/1").stat().st_mode & 0o444 == checkpoint.stat().st_mode & 0o444 == 0o444
    assert site.json("audit", site.out / "log", "--trust", first, status=1)["intervals"] == 128


def test_tiles_are_named_and_counted_as_the_specification_says():
    assert Tile(0, 1234067, 256).path == "tile/0/x001/x234/067"
    assert Tile(ENTRIES, 5, 9).path == "tile/entries/005.p/9"
    hashes = [tile for tile in tiles_between(0, 70_000) if tile.level != ENTRIES]
    assert [tile for tile in hashes if tile.width < 256] == [Tile(0, 273, 112), Tile(1, 1, 17), Tile(2, 0, 1)]
    assert len(hashes) == 274 + 2 + 1


def test_a_bundle_grows_with_the_logarithm_of_the_log(site):
    sizes = []
    site("trust")
    for intervals in (256, 16_128):
        let_time_pass(site, intervals)
        site.run("true")
        sizes.append(site.export("--since", "3").stat().st_size)
    # Sixty-four times the leaves are six more levels, in the head and in each of three proofs.
    assert 0 < sizes[1] - sizes[0] <= 4 * 7 * len('"",' + "0" * 64)
