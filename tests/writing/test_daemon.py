import os
import subprocess

import pytest
import trio

from observer import AsyncClient, Busy, Denied, Refused
from tests.support.reference import check_signatures_and_chain, root_of
from tests.support.site import wait_for


def test_j4_four_runs_at_once_share_one_broker_and_one_chain(site):
    script = "echo $0 | observer write $0; echo ready; read -r _"
    runs = [site.start("run", "--read-only", "--", "sh", "-c", script, name) for name in "abcd"]
    assert [run.stdout.readline() for run in runs] == [b"ready\n"] * 4
    for run in runs:
        run.communicate(b"\n")
    assert [run.returncode for run in runs] == [0] * 4
    assert (site.home / "broker.log").read_text().count("broker_started") == 1
    intervals, chains = [summary["id"] for summary in site.json("log")], set()
    assert len(set(intervals)) == 4
    for interval in intervals:
        report = site.verify(interval)
        assert (report["counts"]["accepted"], report["gaps"], report["after_root"]) == (1, [], root_of(site.workspace))
        _, _, seal = check_signatures_and_chain((site.out / "bundle").read_bytes(), site.json("key")["hex"])
        chains.add(tuple(seal["chain"].values()))
    assert len(chains) == 1


def test_overlapping_windows_show_the_others_records_as_theirs(site):
    with site.held_run(options=["--name", "slow"]):
        site.run("echo 1 | observer write f", "--name", "quick")
    slow = site.json("show", site.json("log")[1]["id"])
    assert (slow["name"], slow["counts"]["attempted"], slow["gaps"]) == ("slow", 0, [])
    assert [(row["agent"], row["path"]) for row in slow["changes"]] == [("quick", "f")]
    assert "other actors" in site.verify(slow["id"])["blocks"][0]


def test_many_trio_clients_on_many_workspaces(site):
    workspaces = [site.out / f"w{number}" for number in range(4)]

    async def write(workspace, interval, writer):
        async with AsyncClient() as client:
            for number in range(25):
                await client.resume(workspace, interval).write(f"{writer}/{number}", b"x")

    async def work(workspace):
        workspace.mkdir()
        async with AsyncClient() as client:
            async with client.open(workspace, deny=["no"]) as interval, trio.open_nursery() as nursery:
                for writer in range(8):
                    nursery.start_soon(write, workspace, interval.id, writer)
                with pytest.raises(Denied):
                    await interval.write("no", b"")
            summary, rows = await client.show(workspace)
            assert await client.log(workspace) == [summary] == [interval.summary]
            assert (summary.counts.accepted, summary.gaps, len(rows)) == (200, [], 209)
            assert summary.after_root == root_of(workspace)

    async def main():
        async with trio.open_nursery() as nursery:
            for workspace in workspaces:
                nursery.start_soon(work, workspace)

    trio.run(main)


def test_a_cancelled_trio_block_still_seals(site):
    async def main():
        async with AsyncClient() as client:
            with trio.CancelScope() as scope:
                async with client.open(site.workspace):
                    scope.cancel()
                    await trio.sleep_forever()

    trio.run(main)
    assert site.json("show")["status"] == "complete"


def test_a_workspace_inside_another_joins_its_chain(site, client):
    inner = site.workspace / "inner"
    inner.mkdir()
    with client.open(site.workspace) as outer, client.open(inner, deny=["/no"]) as joined:
        joined.write("f", b"1")
        for path in ("../f", "no"):
            with pytest.raises(Denied):
                joined.write(path, b"")
    assert outer.summary.gaps == []
    assert site.rows(outer.id)[0] == ("accepted", "write", "inner/f")
    assert site.rows(joined.id)[0] == ("accepted", "write", "f")
    assert site.verify(joined.id)["after_root"] == root_of(site.workspace)
    with client.open(inner) as alone, pytest.raises(Busy, match="seal that one first"):
        client.open(site.workspace)
    assert [summary.id for summary in client.log(inner)] == [alone.id, joined.id]


def test_a_sealed_interval_takes_no_more_writes(site, client):
    with client.open(site.workspace) as interval:
        pass
    with pytest.raises(Refused, match="not an open interval"):
        interval.write("f", b"x" * 2_000_000)
    assert interval.seal() == client.log(site.workspace)[0]


def test_the_state_folder_cannot_lie_in_the_workspace(site):
    inside = {"OBSERVER_HOME": str(site.workspace / "state")}
    assert "overlaps" in site.run("true", env=inside, status=125).stderr
    site("broker", "stop", env=inside)


def test_a_configured_broker_that_does_not_answer_is_an_error(site):
    assert "no broker answers" in site("open", env={"OBSERVER_SOCKET": str(site.out / "none")}, status=3).stderr
    assert not site.home.exists()


def test_the_embedded_broker_exits_when_idle_and_not_before(site):
    site("open", env={"OBSERVER_IDLE_SECONDS": "0.2"})
    pid = site.broker_pid()
    with pytest.raises(AssertionError):
        wait_for(lambda: not (site.home / "broker.sock").exists(), seconds=1)
    assert site.broker_pid() == pid
    site("seal")
    wait_for(lambda: not (site.home / "broker.sock").exists())
    assert site.gaps() == {}


def test_state_is_private_and_its_folder_may_lie_deep(site):
    site.home = site.out / ("deep" * 40) / "state"
    site.env["OBSERVER_HOME"] = str(site.home)
    site.run("echo 1 | observer write f")
    assert [path.name for path in (site.home, *site.home.rglob("*")) if path.stat().st_mode & 0o077] in (
        [],
        ["start.lock"],
    )


def test_a_served_broker_stops_on_sigterm_and_excludes_a_second(site):
    served = site.start("broker", "serve")
    assert b"broker_started" in served.stderr.readline()
    assert site.broker_pid() == served.pid
    assert "another broker" in site("broker", "serve", status=3).stderr
    served.terminate()
    served.communicate()
    assert served.returncode == 0


def test_modules_in_the_workspace_do_not_replace_the_brokers(site):
    for name in ("broker", "journal", "observer", "trio"):
        (site.workspace / f"{name}.py").write_text("raise SystemExit('hijacked')")
    site.run("echo 1 | observer write f")
    assert os.path.exists(site.workspace / "f")


def test_a_write_loads_neither_trio_nor_cryptography(site):
    site("open")
    imports = site.start("write", "f", env={"PYTHONPROFILEIMPORTTIME": "1"}, stdin=subprocess.DEVNULL).communicate()[1]
    assert b"observer.client.blocking" in imports
    assert not [name for name in (b"trio", b"cryptography", b"nacl", b"structlog", b"sqlite3") if name in imports]
