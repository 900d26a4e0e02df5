"""Collecting, purging, the quota and backups. Records always stay, and what is gone is said to be."""

import hashlib
import os
import shutil
from contextlib import closing

import pytest
import trio

from broker.daemon import tidying
from broker.daemon.lane import Lane
from broker.keeper.collecting import Collection
from broker.keeper.room import Retention
from broker.protocol.collecting import Collect
from journal import clock
from journal.errors import Busy
from journal.storage import journal as journal_module
from journal.storage.archive import Archive
from tests.support.reference import root_of
from tests.support.site import wait_for

SECRET = "sk-test-" + hashlib.sha256(b"secret").hexdigest()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def configure(site, settings):
    site.home.mkdir(mode=0o700, exist_ok=True)
    (site.home / "broker.toml").write_text(f"[storage]\n{settings}\n")


def stored_bytes(site):
    return sum(path.stat().st_size for path in (site.home / "workspaces").rglob("*") if path.is_file())


def files_holding(site, data):
    return [path.name for path in site.home.rglob("*") if path.is_file() and data in path.read_bytes()]


def test_contents_are_stored_once_and_compressed(site):
    site.agent("seq 30000 > small; for n in $(seq 20); do cp small copy$n; done; seq 2000000 > large; cp large twin")
    assert site.json("gc")["contents"] == 0
    site("broker", "stop")
    assert stored_bytes(site) < (site.workspace / "large").stat().st_size // 4
    assert sum(path.stat().st_size for path in site.home.rglob("workspaces/*/journal/*")) < 168_894
    site.agent("rm *")
    site("undo", "--yes")
    assert (site.workspace / "twin").read_text().split() == [str(n + 1) for n in range(2_000_000)]
    site("fsck")


def test_what_is_collected_is_said_to_be_gone_and_history_still_verifies(site):
    site.host("echo first > f; head -c 400000 /dev/urandom > large")
    site.agent("echo second > f; head -c 500000 /dev/urandom > large")
    old, limit = site.json("show")["id"], clock.now()
    site.agent("echo third > f")
    planned = site.json("gc", "--before", limit, "--dry-run")
    assert site("cat", sha256(b"first\n")).stdout == "first\n"
    done = site.json("gc", "--before", limit)
    assert planned["largest"] == done["largest"] and done["bytes_after"] < done["bytes_before"] - 800_000
    assert sorted(each["path"] for each in done["largest"]) == ["f", "large", "large"]
    assert "is gone: it was collected for its age" in site("cat", sha256(b"first\n"), status=1).stderr
    assert "write f (7 bytes) [the earlier bytes were collected" in site("show", old).stdout
    assert site.json("fsck")["workspaces"][0]["gone"] == 3
    site.verify(old)
    site("undo", "--yes")
    before = root_of(site.workspace)
    assert "are not stored" in site("undo", "--yes", old, status=1).stderr
    assert root_of(site.workspace) == before
    site.agent("echo first > f")
    assert site("cat", sha256(b"first\n")).stdout == "first\n"


def test_retention_spares_the_last_work(site):
    configure(site, "keep_days = 0.0000001")
    site.agent("echo one > f")
    site.agent("echo two > f")
    site.agent("echo three > f")
    site.agent("true")
    assert [each["sha256"] for each in site.json("gc")["largest"]] == [sha256(b"one\n")]
    site("undo", "--yes", site.json("log")[1]["id"])
    assert (site.workspace / "f").read_text() == "two\n"


def test_nothing_that_an_open_interval_needs_goes(site):
    site.agent("echo old > other; echo base > f")
    with site.shell() as ask:
        ask("echo new > f; sync f")
        assert [each["path"] for each in site.json("gc", "--before", "0s")["largest"]] == ["other"]
        assert "needs 'f'" in site("gc", "--purge", "f", status=1).stderr
        ask("echo later >> f")
    shown = site.json("show")
    assert (shown["status"], shown["gaps"]) == ("complete", [])
    site("undo", "--yes")
    assert (site.workspace / "f").read_text() == "base\n"
    site("fsck")


def test_a_version_outlives_the_one_that_it_was_a_difference_from(site):
    site.host("head -c 600000 /dev/urandom > log")
    site.agent("for n in 1 2 3; do echo $n >> log; sync log; done")
    limit, middle = clock.now(), (site.workspace / "log").read_bytes()
    site.agent("echo 4 >> log")
    assert site.json("gc", "--before", limit)["contents"] == 3
    site("undo", "--yes")
    assert (site.workspace / "log").read_bytes() == middle
    site("fsck")


def test_a_secret_is_purged_wherever_it_was_written(site):
    site.host("git init -q; head -c 600000 /dev/urandom > log")
    half = len(SECRET) // 2
    (site.workspace / "given").write_text(SECRET)
    site.agent(
        "echo harmless > kept; (echo KEY=$(cat given)) > .env; (seq 100000; cat given) > large; git add .env;"
        f"echo before >> log; sync log; head -c {half} given >> log; sync log; tail -c +{half + 1} given >> log;"
        "sync log; echo after >> log; sync log; rm given large"
    )
    assert files_holding(site, SECRET.encode())
    done = site.json("gc", "--purge-text", stdin=b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    paths = sorted(each["path"].split("/")[0] for each in done["largest"])
    assert paths == [".env", ".git", "given", "large", "log", "log"]
    assert sorted(path.split("/")[0] for path in done["standing"]) == [".env", ".git", "log"]
    assert not files_holding(site, SECRET[half:].encode())
    assert "it was purged" in site("cat", sha256(SECRET.encode()), status=1).stderr
    assert site("cat", sha256(b"harmless\n")).stdout == "harmless\n"
    site("fsck")
    site.verify()


def test_a_purge_by_path_takes_every_version(site):
    site.agent("echo one > draft; mv draft .env; echo two > .env; sync .env; echo three > other; rm .env")
    done = site.json("gc", "--purge", ".env")
    assert {each["sha256"] for each in done["largest"]} == {sha256(b"one\n"), sha256(b"two\n")}
    assert site.json("gc", "--purge", sha256(b"three\n").upper())["standing"] == ["other"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["--purge-text"], b"short\n", "under 8 bytes"),
        (["--purge-text"], b"", "one line"),
        (["--purge", "."], b"", "whole workspace"),
        (["--purge", "f", "--before", "1d"], b"", "goes with no purge"),
    ],
)
def test_a_doubtful_purge_is_refused(site, arguments, stdin, message):
    site.agent("echo short > f")
    assert message in site("gc", *arguments, stdin=stdin, status=2).stderr
    site("cat", sha256(b"short\n"))


def test_u4_a_run_over_its_quota_gets_a_clear_error_and_old_work_makes_room(site):
    configure(site, "quota_gib = 0.02")
    refused = site.agent("head -c 30000000 /dev/urandom > huge", status=1)
    assert "No space left" in refused.stderr and "`observer gc`" in refused.stderr
    site("undo", "--yes")
    site("gc", "--before", "0s")
    site("open")
    assert "over its quota of 20 MiB" in site("write", "huge", stdin=os.urandom(30_000_000), status=1).stderr
    site("seal")
    for _ in range(14):
        site.agent("head -c 2000000 /dev/urandom > f")
    assert stored_bytes(site) < 21 << 20
    assert "collected for room" in site("show", site.json("log")[10]["id"]).stdout
    site("undo", "--yes")
    site("fsck")


def test_a_restored_backup_holds_everything_and_goes_on(site, tmp_path):
    site.agent("echo one > f; seq 200000 > large")
    site.agent("echo two > f; rm large")
    site("gc")
    trust = site.trust()
    site("broker", "stop")
    site.host(f"tar -C {site.home} --exclude broker.sock -cf {tmp_path}/backup.tar .")
    shutil.rmtree(site.home)
    site.host(f"mkdir -m 700 {site.home}; tar -C {site.home} -xpf {tmp_path}/backup.tar")
    site("fsck")
    site("undo", "--yes")
    assert (site.workspace / "f").read_text() == "one\n" and (site.workspace / "large").stat().st_size == 1_288_895
    site("verify", site.export(), "--trust", trust)


def collect(rig, **request):
    with closing(Collection(rig.workspace, Collect(str(rig.tree), **request))) as collection:
        collection.prepare(rig.workspace.readable()[0], lambda: None)
        return collection.finish()


def test_a_reader_keeps_frames_from_moving(rig, monkeypatch):
    monkeypatch.setattr(journal_module, "_READER_SECONDS", 0.05)
    rig.open().submit(("f", b"bytes"))
    rig.seal()
    with closing(Archive.for_reading(rig.workspace.folder)), pytest.raises(Busy):
        collect(rig, paths=("f",))
    assert rig.stored(sha256(b"bytes")) == b"bytes"


def test_a_purge_by_path_follows_folders_and_takes_copies_along(site):
    (site.workspace / "given").write_text(SECRET)
    site.host("git init -q")
    site.agent("mkdir conf; cp given conf/.env; git add conf; mv conf config; mkdir conf; echo other > conf/.env")
    assert "no stored version matches" in site("gc", "--purge", "config/.emv", status=1).stdout
    done = site.json("gc", "--purge", "config/.env")
    assert sorted(each["path"].split("/")[0] for each in done["largest"]) == [".git", "conf"]
    assert site("cat", sha256(b"other\n")).stdout == "other\n"
    site("gc", "--purge-text", stdin=SECRET.encode(), status=1)


def test_a_text_is_found_in_what_builds_on_a_version_that_was_stored_whole_later(site):
    (site.workspace / "given").write_text(SECRET)
    times = []
    for source in ("echo first", "cat given", "echo third", "echo fourth", "echo fifth"):
        site.agent(f"{source} >> log")
        times.append(clock.now())
    assert site.json("gc", "--before", times[2])["contents"]
    assert {each["path"] for each in site.json("gc", "--purge-text", stdin=SECRET.encode())["largest"]} == {"log"}
    assert not files_holding(site, SECRET.encode())


def test_an_undo_never_collects_what_it_is_about_to_restore(site):
    configure(site, "quota_gib = 0.004")
    site.host("head -c 3400000 /dev/urandom > thesis")
    before = root_of(site.workspace)
    site.agent("rm thesis")
    removal = site.json("show")["id"]
    site.agent("touch other; rm other")
    site("broker", "stop")
    site("undo", "--yes", removal)
    assert root_of(site.workspace) == before


def test_a_growing_files_versions_stay_unless_a_time_is_named(site):
    configure(site, "keep_days = 0.0000001")
    site.host("head -c 600000 /dev/urandom > log")
    for _ in range(3):
        site.agent("echo line >> log")
    assert site.json("gc")["contents"] == 0


def test_an_idle_workspace_is_collected_and_packed_by_itself(rig, monkeypatch):
    monkeypatch.setattr(tidying, "_LOOK_SECONDS", 0.01)
    rig.home.retention = Retention(keep_days=1e-9)
    for data in (os.urandom(400_000), b"between", b"packs well " * 40_000):
        rig.open().submit(("f", data))
        rig.seal()

    async def idle():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tidying.Tidier(Lane(rig.workspace)).run)
            await trio.to_thread.run_sync(wait_for, (rig.workspace.folder / "collected").exists)
            nursery.cancel_scope.cancel()

    trio.run(idle)
    assert [path.name for path in (rig.workspace.folder / "contents").iterdir()] == [f"{sha256(data)}.zst"]
    assert (rig.stored(sha256(data)), rig.stored(sha256(b"between"))) == (data, b"between")


def test_a_user_purges_a_packed_version_through_the_system_broker(system_site):
    system_site.agent(f"(seq 100000; echo {SECRET}) > large; sync large; rm large")
    system_site("gc")
    assert system_site.json("gc", "--purge-text", stdin=SECRET.encode())["contents"] == 1
    system_site("fsck")
