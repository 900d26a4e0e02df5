"""A broker under pressure: a full disk, crowds of connections, and input past its limits."""

import json
import os
import random
import resource
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from broker.daemon.allowance import MAX_CONNECTIONS, MAX_LOADED_WORKSPACES, MAX_OPEN_INTERVALS
from broker.protocol.address import short_address
from broker.protocol.framing import MAX_FRAME_BYTES, frame
from broker.view.handles import MAX_OPEN_FILES
from isolation.processes import status_of
from journal.bundle import MAX_BUNDLE_BYTES, MAX_NODES
from observer import Busy
from tests.support.reference import root_of
from tests.support.site import Site, wait_for


@pytest.fixture
def cramped(as_root, tmp_path):
    """A site whose state folder lies on a disk of 32 MiB, in a mount namespace that one process holds."""
    site = Site(tmp_path)
    site.home.mkdir()
    script = f"mount -t tmpfs -o size=32m,mode=700 small {site.home}; echo; read -r _"
    with subprocess.Popen(
        ["unshare", "-m", "sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as held:
        held.stdout.readline()
        site.as_user = lambda *command: ["nsenter", "-m", "-t", str(held.pid), "env", "-C", site.workspace, *command]
        site.fill = lambda: site.host(f"cat /dev/zero > {site.home}/filler 2>/dev/null || true")
        site.free = lambda: site.host(f"rm {site.home}/filler")
        yield site
        site.close()


class TestAFullDisk:
    def test_what_does_not_fit_is_denied_and_the_interval_stays_complete(self, cramped):
        cramped("open")
        refusal = cramped("write", "large", stdin=os.urandom(40 << 20), status=1).stderr
        assert f"the disk that holds {cramped.home} is too full" in refusal
        cramped("write", "small", stdin=b"1")
        assert cramped.json("seal")["status"] == "complete"
        assert cramped.denials() == [("no-room", "large")]

    def test_the_broker_goes_on_once_there_is_room_and_names_the_span(self, cramped):
        cramped("open")
        cramped("write", "before", stdin=b"1")
        cramped.fill()
        assert "too full" in cramped("write", "during", stdin=b"2", status=1).stderr
        assert "too full" in cramped("open", status=1).stderr
        assert cramped.json("broker", "status", status=3)["health"] == "degraded"
        cramped.free()
        cramped("write", "after", stdin=b"3")
        cramped("seal", status=3)
        (gap,) = (row for row in cramped.json("show")["changes"] if row["outcome"] == "gap")
        assert (gap["reason"], gap["since"] < gap["time"]) == ("no-room", True)
        assert sorted(os.listdir(cramped.workspace)) == ["after", "before"]
        assert (cramped.json("broker", "status")["health"], cramped.json("fsck")["clean"]) == ("ok", True)

    def test_a_start_and_a_rotation_say_so(self, cramped):
        cramped("trust")
        cramped.fill()
        assert "too full" in cramped("broker", "rotate", status=1).stderr
        cramped("broker", "stop")
        cramped.free()
        cramped.fill()
        assert "too full" in cramped("broker", "serve", status=1).stderr
        cramped.free()
        cramped.run("true")

    def test_an_agent_is_told_and_can_go_on(self, cramped):
        with cramped.shell() as ask:
            assert "No space left" in ask("head -c 40000000 /dev/urandom > large")
            assert ask("rm large; echo 1 > small; sync small; ls") == "small"
        assert (ask.status, cramped.gaps()) == (0, {})
        assert cramped.verify()["after_root"] == root_of(cramped.workspace)

    def test_a_run_whose_seal_found_no_room_is_sealed_later(self, cramped):
        with cramped.shell() as ask:
            ask("seq 500 | xargs touch; sync 500")
            cramped.host(f"seq 3000 | xargs -I@ touch {'x' * 200}@")
            cramped.fill()
        assert (ask.status, "No space left" in ask.summary) == (125, True)
        cramped.free()
        wait_for(lambda: cramped.json("show")["status"] == "incomplete")
        assert "storage-failed" in cramped.gaps()
        assert cramped.json("fsck")["clean"]


@pytest.fixture
def connect(site):
    site("open")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with ExitStack() as stack, short_address(str(site.home / "broker.sock")) as address:

        def connect(data=b""):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(address)
            connection.setblocking(False)
            with suppress(OSError):
                connection.send(data)
            return connection

        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_thousand_silent_and_hostile_connections_leave_an_honest_client_served(site, connect):
    chance = random.Random(1)
    submit = {"type": "submit", "workspace": str(site.workspace), "operations": [{"op": "write", "path": "f"}] * 20}
    unfinished = MAX_FRAME_BYTES.to_bytes(4) + bytes(MAX_FRAME_BYTES - 1)
    hoarding = frame(json.dumps(submit).encode()) + (frame(bytes(250_000)) + frame(b"")) * 15 + unfinished
    kinds = [b"", b"\0", unfinished, hoarding, frame(b"[" * 100_000), frame(b'{"type":"trust"}') * 2000]
    unsent = {connect(): memoryview(chance.choice([*kinds, chance.randbytes(5000)])) for _ in range(1000)}
    content = os.urandom(3 << 20)
    (site.out / "content").write_bytes(content)
    with (site.out / "content").open("rb") as stdin:
        honest = [site.start("write", "large", stdin=stdin), site.start("write", "small", stdin=subprocess.DEVNULL)]
    while any(process.poll() is None for process in honest):
        for connection, data in unsent.items():
            with suppress(OSError):
                unsent[connection] = data[connection.send(data) :] if data else data
        time.sleep(0.01)
    assert [(process.communicate()[1], process.returncode) for process in honest] == [(b"", 0)] * 2
    assert (site.workspace / "large").read_bytes() == content
    assert int(status_of(site.broker_pid())["VmHWM"].split()[0]) * 1024 < 300e6
    # A stop would spend its whole grace on the requests that the crowd has left behind.
    site.kill_broker()


def test_past_the_limit_silent_connections_make_way_and_a_run_does_not(site, connect):
    with site.held_run(after="echo 1 | observer write f") as run:
        oldest, *_ = [connect() for _ in range(MAX_CONNECTIONS + 50)]
        assert wait_for(lambda: site.json("broker", "status")["closed_connections"]["evicted"] >= 50)
        assert oldest.recv(1) == b""
    assert run.returncode == 0


def test_one_user_has_only_so_many_intervals_and_workspaces_in_use(site, client):
    folders = [site.out / f"{number}" for number in range(MAX_LOADED_WORKSPACES + 1)]
    for folder in folders:
        folder.mkdir()
    intervals = [client.open(folder) for folder in folders[:-1]]
    with pytest.raises(Busy, match="workspaces in use"):
        client.open(folders[-1])
    intervals.pop(0).seal()
    intervals += [client.open(folders[-1]) for _ in range(MAX_OPEN_INTERVALS - len(intervals))]
    with pytest.raises(Busy, match="intervals open"):
        client.open(folders[-1])


def test_a_view_has_only_so_many_open_files(site):
    count = "import os, resource\nresource.setrlimit(7, (20000, 20000))\nn = 0\ntry:\n"
    count += "  while n < 19000: os.open('f', 0); n += 1\nexcept OSError as error: print(n, error.strerror)"
    (site.workspace / "f").touch()
    assert (
        site("run", "--", "observer-python", "-c", count).stdout == f"{MAX_OPEN_FILES} Too many open files in system\n"
    )


@pytest.mark.parametrize("excess", ["size", "line", "nodes", "trust"])
def test_oversized_evidence_is_refused_under_a_memory_cap(site, excess):
    site.run("true")
    bundle, trust = site.export(), site.trust()
    if excess == "nodes":
        bundle.write_bytes(bundle.read_bytes().replace(b'"nodes":0', b'"nodes":%d' % (MAX_NODES + 1), 1))
    else:
        if excess == "line":
            bundle.write_bytes(b"")
        os.truncate(trust if excess == "trust" else bundle, MAX_BUNDLE_BYTES + 1 if excess == "size" else 8 << 30)
    site.as_user = lambda *command: ["prlimit", f"--data={300 << 20}", "--cpu=5", *command]
    refusal = site("verify", bundle, "--trust", trust, status=2 if excess == "trust" else 1)
    assert {"size": "16 GiB", "line": "longer than", "nodes": "limit", "trust": "larger than"}[excess] in str(refusal)
