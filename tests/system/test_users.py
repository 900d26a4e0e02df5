"""One broker for many users, each of whom keeps to their own permissions."""

import json
import os
import signal
import subprocess
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from broker.privilege.spawner import UID
from isolation.processes import status_of
from tests.support.installs import chown
from tests.support.reference import root_of
from tests.support.site import kill, wait_for
from tests.support.system import BROKER, FIRST, NO_ACCOUNT, SECOND, TEAM
from tests.support.web import serving

SECRET = "the-first-users-secret"


@pytest.fixture
def first(system):
    return system.site(FIRST)


@pytest.fixture
def second(system):
    return system.site(SECOND)


def test_a_run_is_signed_by_another_user_and_changes_files_as_its_own(system, first):
    first.host("echo old > old; head -c 300000 /dev/urandom > large")
    first.agent("echo new > old; mkdir d; head -c 5000000 /dev/urandom > d/f; rm large; echo s | observer write s")
    report = first.verify()
    assert (report["custody"], report["blocks"], report["after_root"]) == ("separate", [], root_of(first.workspace))
    assert report["confinement"]["namespaces"] == ["user", "pid", "mnt", "net", "ipc", "uts"]
    assert {path.stat().st_uid for path in first.workspace.rglob("*")} == {FIRST}
    assert first("cat", sha256(b"old\n").hexdigest()).stdout == "old\n"
    assert first.json("show")["changes"][0]["peer"]["executable"]
    assert first.json("fsck")["clean"]


def test_the_keeper_has_no_privilege_and_no_hold_on_a_view_or_the_network(system, first):
    with serving(BaseHTTPRequestHandler) as web, first.shell("--forward", str(web.server_port)) as ask:
        assert ask(f"curl -sS -o /dev/null -w '%{{http_code}}' http://localhost:{web.server_port}/") == "501"
        keeper, worker = system.keeper.pid, system.worker_of(FIRST)
        held = {pid: [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()] for pid in (keeper, worker)}
        assert [any(name.endswith("fuse") for name in held[pid]) for pid in (keeper, worker)] == [False, True]
        assert not [name for name in held[worker] if str(system.home) in name]
        for pid, uid in ((keeper, BROKER), (worker, FIRST)):
            status = status_of(pid)
            assert set(status["Uid"].split()) == {str(uid)}
            assert [int(status[kind], 16) for kind in ("CapInh", "CapPrm", "CapEff", "CapAmb")] == [0] * 4
        assert first.host(f"head -c 1 /proc/{worker}/mem /proc/{worker}/maps 2>&1 | grep -c denied") == "2\n"
    assert [row["outcome"] for row in first.json("show")["connections"]] == ["allowed"]


def test_nobody_reads_the_key_or_another_users_records_or_files(system, first, second):
    first.agent(f"umask 077; echo {SECRET} > private; echo open > public")
    interval, digest = first.json("show")["id"], sha256(f"{SECRET}\n".encode()).hexdigest()
    second.agent("true")
    assert second.host(f"cat {system.home}/key.pem || ls {system.home}/workspaces || echo neither") == "neither\n"
    for command in (["show", interval], ["export", interval, "-o", "-"], ["seal", interval]):
        assert "no interval" in second(*command, status=2).stderr
    assert "not stored" in second("cat", digest, status=1).stderr
    theirs = ("-C", first.workspace)
    assert second.json("log", *theirs) == []
    for command in (["cat", digest], ["show"], ["fsck"], ["open"], ["run", "--", "true"], ["broker", "retire"]):
        refusal = second(*theirs, *command, status=None)
        assert (refusal.returncode in (1, 125), refusal.stdout) == (True, ""), command
    assert [each["workspace"] for each in second.json("fsck", "--all")["workspaces"]] == [str(second.workspace)]
    for command in ("stop", "rotate"):
        assert "only the broker's own user and root" in second("broker", command, status=1).stderr
    assert SECRET not in system.log.read_text()
    assert (system.home / "key.pem").read_text().split()[3] not in system.log.read_text()


def test_in_a_folder_of_their_group_each_keeps_to_their_own_permissions(system, first, second):
    first.host(f"echo {SECRET} > private; chmod 600 private; mkdir closed; echo 1 > public")
    os.chown(first.workspace, FIRST, TEAM)
    first.workspace.chmod(0o775)
    second.workspace = first.workspace
    first("open")
    first("write", "private", stdin=b"replaced")
    assert "another user has an open interval" in second("open", status=3).stderr
    first("seal")
    second("open")
    second("write", "mine")
    second("write", "private", status=1)
    second("write", "closed/f", status=1)
    second("seal")
    assert second.gaps() == {"unobserved": ["private"]}
    assert "not stored" in second("cat", sha256(f"{SECRET}\n".encode()).hexdigest(), status=1).stderr
    assert ((first.workspace / "mine").stat().st_uid, (first.workspace / "private").read_text()) == (SECOND, "replaced")
    assert len(first.json("log")) == len(second.json("log")) == 1


def test_a_guarded_workspace_is_written_only_by_those_whom_the_administrator_names(system, first, second):
    first.workspace = second.workspace = guarded = system.folder / "guarded"
    guarded.mkdir()
    chown(guarded, BROKER)
    first("open", status=1)
    system.configure(f'[guarded]\n"{guarded}" = ["first"]\n')
    first.agent("echo 1 > f")
    assert (guarded / "f").stat().st_uid == BROKER
    assert "only the broker's own user and root" in first("gc", "--purge", "f", status=1).stderr
    assert first.verify()["confinement"]["namespaces"] == ["user", "pid", "mnt", "net", "ipc", "uts"]
    assert first.host("touch g 2>/dev/null || echo refused") == "refused\n"
    assert "may not use" in second("show", status=1).stderr
    system.configure("nonsense")
    first("open")
    system.configure(f'[guarded]\n"{guarded}" = ["@team"]\n')
    assert len(second.json("log")) == 2
    system.configure(f'[guarded]\n"{guarded}" = [{SECOND}]\n')
    assert "no longer" in first("write", "f", status=1).stderr
    assert first.json("seal")["verdict"] == "clean"
    (guarded / "f").write_text("tampered")
    assert "'f' is not what the last record says" in second("fsck", status=1).stdout


def test_there_is_no_worker_for_root_or_a_uid_without_an_account(system):
    assert "OBSERVER_HOME" in system.site(0)("open", status=1).stderr
    assert "has no account" in system.site(NO_ACCOUNT)("open", status=3).stderr


@pytest.mark.parametrize(("caller", "uid", "refusal"), [(BROKER, 0, "root"), (FIRST, SECOND, "only the broker")])
def test_the_spawner_refuses(system, caller, uid, refusal):
    ask = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('{system.spawner}'); "
    ask += f"s.send({UID.pack(uid)!r}); print(s.recv(99))"
    assert refusal in subprocess.check_output(["/usr/bin/python3", "-c", ask], user=caller, cwd="/", text=True)


def test_a_killed_worker_makes_its_run_incomplete_and_is_replaced(system, first):
    with first.shell() as ask:
        ask("echo 1 > early; sync early")
        kill(system.worker_of(FIRST))
        assert "not connected" in ask("echo 2 > late")
    assert (ask.status, os.listdir(first.workspace)) == (125, ["early"])
    assert "crash" in first.gaps()
    first.agent("echo 3 > later")
    first.admit()
    assert first.json("fsck")["clean"]


def test_a_user_who_stops_their_worker_holds_up_nobody_else(system, first, second):
    first("open")
    os.kill(worker := system.worker_of(FIRST), signal.SIGSTOP)
    stuck = [first.start("write", f"{number}", stdin=subprocess.DEVNULL) for number in range(3)]
    with_many = f"""
import socket, sys
from broker.protocol.framing import frame
held = [socket.socket(socket.AF_UNIX) for _ in range(200)]
for each in held:
    each.connect('{system.socket}')
    each.send(frame(b'{{"type":"open","workspace":"{first.out}/home"}}'))
print(flush=True); sys.stdin.read()
"""
    python = first.as_user(Path(first.command).with_name("python"), "-c", with_many)
    with subprocess.Popen(python, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as many:
        many.stdout.readline()
        second.agent("echo 1 > f")
        second.admit()
        assert [process.poll() for process in stuck] == [None] * 3
        os.kill(worker, signal.SIGCONT)
    assert [process.communicate() and process.returncode for process in stuck] == [0] * 3


def test_a_launcher_that_makes_its_socket_block_holds_up_nobody_else(system, first, second):
    """The listening socket is shared with whoever made it, and so is its mode."""
    blocking = """
import os, socket, sys
from observer.cli.main import main
from isolation.sandbox import Sandbox
listen, kept = socket.socket.listen, []
socket.socket.listen = lambda self, *a: (kept.append(self.dup()), listen(self, *a))
hand_over = Sandbox.hand_over
# The last hand-over comes after the broker has taken its socket, which is made before the one for delegates.
Sandbox.hand_over = lambda self, *a: (kept[-2].setblocking(True), hand_over(self, *a))[1]
main(["run", "--", "sh", "-c", "echo 1 | observer write f; echo ready; read -r _"])
"""
    python = first.as_user(Path(first.command).with_name("python"), "-c", blocking)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python, cwd=first.workspace, env=first.env, **pipes) as launcher:
        assert launcher.stdout.readline() == b"ready\n"
        second.agent("echo 1 > f")
    assert first.json("show")["status"] == "complete"


def test_one_user_cannot_fill_the_disk_for_another(system, first, second):
    system.configure("max_user_gib = 0.01")
    first("open")
    first("write", "fits", stdin=os.urandom(6 << 20))
    refusal = json.loads(first("write", "more", "--json", stdin=os.urandom(6 << 20), status=1).stdout)
    assert (refusal["reason"], "your share" in refusal["message"]) == ("no-room", True)
    first("seal")
    assert "No space left" in first.agent("head -c 9000000 /dev/urandom > more", status=1).stderr
    second.agent("head -c 6000000 /dev/urandom > fits")
    system.configure("")
    first.agent("head -c 9000000 /dev/urandom > more")


def test_a_change_of_mode_needs_no_room(system, first):
    system.configure("max_user_gib = 0.01")
    first.host("truncate -s 100M large")
    first.agent("chmod 600 large")


def test_a_stop_seals_runs_and_a_restart_recovers_without_being_asked(system, first, second):
    interval = second("open").stdout.strip()
    with first.shell() as ask:
        ask("echo 1 > f")
        system.keeper.terminate()
        assert system.keeper.wait() == 0
    wait_for(lambda: len(system.events("worker_stopped")) == 2)
    system.start()
    assert (list(first.gaps()), first.rows()[0]) == (["run-lost"], ("accepted", "write", "f"))
    second("write", "f", stdin=b"1")
    kill(system.keeper.pid)
    system.start()
    wait_for(lambda: [event for event in system.events("recovering") if event["crashed"]])
    second("seal", status=3)
    assert list(second.gaps(interval)) == ["stopped", "crash"]


def test_status_gives_health_and_counters_also_for_prometheus(system, first):
    first.agent("echo 1 > f; echo 2 > no || true", "--deny", "no")
    status = first.json("broker", "status")
    assert (status["health"], status["requests"]["accepted"], status["requests"]["denied"]) == ("ok", 1, 1)
    families = text_string_to_metric_families(first("broker", "status", "--prometheus").stdout)
    samples = {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}
    assert samples["observer_requests_total", "denied"] == samples["observer_sealed_total", "complete"] == 1
    assert (samples["observer_healthy",], samples["observer_log_size",]) == (1, 2)
    assert str(first.workspace) not in str(samples)


@pytest.fixture
def guarded(system, first, second):
    first.workspace = second.workspace = folder = system.folder / "guarded"
    folder.mkdir()
    chown(folder, BROKER)
    system.configure(f'[guarded]\n"{folder}" = ["@team"]\n')
    return folder


def test_a_stopped_worker_does_not_hold_up_a_guarded_workspace(system, first, second, guarded):
    first.agent("true")
    os.kill(worker := system.worker_of(FIRST), signal.SIGSTOP)
    stuck = first.start("run", "--", "true")
    wait_for(lambda: "fuse" in subprocess.getoutput(f"ls -l /proc/{system.worker_of(BROKER)}/fd"))
    second.agent("echo 1 > f")
    os.kill(worker, signal.SIGCONT)
    assert stuck.communicate() and stuck.returncode == 0


def test_nothing_in_a_guarded_workspace_is_open_to_others(system, first, guarded):
    first.agent("umask 002; mkdir d; exec 3> f; ! chmod 666 f; ! chmod 777 d; umask 0; ! mkdir e; ! touch g")
    assert [reason for reason, _ in first.denials()] == ["mode"] * 4
    (guarded / "f").write_text("by root")
    first.agent("true")
    assert first.gaps() == {"outside-change": ["f"]}
    os.chown(guarded / "d", SECOND, SECOND)
    assert f"others can change {guarded}/d" in first("open", status=1).stderr


def test_faults_in_the_configuration_show_in_the_status_and_stop_nobody(system, first, guarded):
    system.configure(f'[guarded]\n"{guarded}" = ["first", "gone"]\n"/no/such" = []\n')
    root = system.site(0)
    assert [p.split()[-4] for p in root.json("broker", "status", status=3)["problems"]] == ["who", "such"]
    assert first.json("broker", "status", status=3)["problems"] == ["the configuration has a fault"]
    first.agent("true")
    system.configure("[guraded]")
    assert "was not taken" in root("broker", "status", status=3).stdout


def test_root_can_seal_a_forgotten_interval(system, first, second):
    first.workspace.chmod(0o777)
    second.workspace = first.workspace
    interval = first("open").stdout[:12]
    assert f"observer seal {interval}" in second("open", status=3).stderr
    second("seal", interval, status=2)
    system.site(0)("seal", interval, status=3)
    second("open")
    assert list(first.gaps()) == ["run-lost"]


def test_a_hung_worker_makes_a_stop_a_crash_for_its_own_user_only(system, first, second):
    first("open")
    second("open")
    os.kill(worker := system.worker_of(FIRST), signal.SIGSTOP)
    stuck = first.start("write", "f", stdin=subprocess.DEVNULL)
    wait_for(lambda: second.json("broker", "status")["connections"] == 2)
    system.keeper.terminate()
    assert system.keeper.wait() == 0
    stuck.communicate()
    kill(worker)
    system.start()
    assert (list(first.gaps()), list(second.gaps())) == (["crash"], ["stopped"])


def test_the_history_of_a_departed_user_is_still_checked(system, first):
    first.agent("echo 1 > f")
    system.keeper.terminate()
    system.keeper.wait()
    passwd = system.folder / "passwd"
    passwd.write_text("".join(line for line in passwd.read_text().splitlines(True) if "first" not in line))
    system.start()
    (checked,) = system.site(0).json("fsck", "--all", status=3)["workspaces"]
    assert (checked["records"], checked["problems"], "no account" in checked["unchecked"][0]) == (1, [], True)
