import json
import os
import signal
import socket
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support.reference import root_of
from tests.support.site import kill, wait_for

CONNECT = """observer-python -c 'import socket, sys
family, address = eval(sys.argv[1])
print(socket.socket(family).connect_ex(address) == 0)' """


def test_j2_a_run_that_does_nothing_is_an_interval_like_any_other(site):
    assert site("run", "--read-only", "--", "true").stdout == ""
    shown = site.json("show")
    assert (shown["status"], shown["changes"], shown["gaps"]) == ("complete", [], [])
    assert shown["before_root"] == shown["after_root"]
    assert shown["authority"]["digests"]["executable"] == sha256(Path("/bin/true").read_bytes()).hexdigest()
    assert [summary["id"] for summary in site.json("log")] == [shown["id"]]
    assert site.verify()["blocks"] == []


def test_streams_and_status_pass_through(site):
    done = site.run("cat; echo oops >&2; exit 7", stdin=b"in", status=7)
    assert done.stdout == "in"
    assert done.stderr.startswith("oops\nobserver: sealed")
    site.run("kill -KILL $$", status=137)
    assert json.loads(site.run("true", "--json").stderr)["status"] == "complete"


def test_the_sandbox_has_its_own_namespaces_and_no_capabilities(site):
    kinds = ("user", "pid", "mnt", "net", "ipc", "uts")
    inside = site.run("cd /proc/self/ns; readlink " + " ".join(kinds)).stdout.split()
    assert len(inside) == 6
    assert not set(inside) & {os.readlink(f"/proc/self/ns/{kind}") for kind in kinds}
    status = site.run("grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2").stdout.split()
    assert status == ["0" * 16] * 5 + ["1"]
    assert site.json("show")["confinement"]["namespaces"] == list(kinds)


def test_the_environment_is_cleared(site):
    secrets = {"TOKEN": "hunter2", "GRANTED": "yes"}
    seen = site.run("cat /proc/*/environ | tr '\\0' '\\n'", "--env", "GRANTED", "--env", "SET=a=b", env=secrets).stdout
    assert "hunter2" not in seen and "OBSERVER_HOME" not in seen
    assert {"GRANTED=yes", "SET=a=b"} <= set(seen.split())
    assert "a=b" not in site.export().read_text()


def test_a_direct_write_fails_every_way(site):
    site.host("echo old > f")
    before = root_of(site.workspace)
    attempts = [
        "echo x > f",
        "rm f",
        "chmod 777 f",
        "touch new",
        "ln f /tmp/link",
        "mount -o remount,rw,bind .",
        "unshare -rm mount -o remount,rw,bind .",
        "echo x > /proc/$$/cwd/f",
        "touch /usr/new",
    ]
    assert site.run("; ".join(f"({attempt}) && echo '{attempt}'" for attempt in attempts) + "; true").stdout == ""
    assert root_of(site.workspace) == before
    assert site.gaps() == {}


def test_a_redirected_file_is_no_way_in(site):
    site.host("echo old > f")
    with (site.workspace / "f").open() as stdin, (site.out / "log").open("w") as log:
        script = "cat; echo err >&2; [ -p /proc/self/fd/0 ] && [ -p /proc/self/fd/1 ] && echo piped"
        run = site.start("run", "--read-only", "--", "sh", "-c", script, stdin=stdin, stdout=log, stderr=log)
        assert run.wait() == 0
    assert (site.out / "log").read_text().startswith("old\nerr\npiped\nobserver: sealed")


def test_no_descriptor_is_inherited(site):
    folder = os.open(site.workspace, os.O_RDONLY)
    assert site.run("ls /proc/$$/fd", pass_fds=[folder]).stdout.split() == ["0", "1", "2"]
    os.close(folder)


def test_the_hosts_files_and_the_brokers_state_are_out_of_sight(site):
    secret = Path(site.env["HOME"], "secret")
    secret.write_text("granted")
    look = f"cat {secret} {site.home}/key.pem /etc/shadow; ls {site.home}; true"
    assert site.run(look).stdout == ""
    assert site.run(look, "--read", site.out).stdout == "granted"
    assert site.run(f"kill -0 {site.broker_pid()}", status=1).stdout == ""


def test_the_hosts_sockets_get_no_connection(site):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("")
        abstract.listen()
        with socket.socket(socket.AF_UNIX) as named:
            named.bind(str(site.workspace / "s"))
            named.listen()
            targets = [(2, tcp.getsockname()), (1, abstract.getsockname()), (1, "s")]
            script = "; ".join(f'{CONNECT} "{target!r}"' for target in targets)
            assert site.host(script.replace("observer-python", "python")).split() == ["True"] * 3
            assert site.run(script).stdout.split() == ["False"] * 3


def test_the_runs_socket_can_write_and_do_nothing_else(site):
    other = site("open").stdout.strip()
    commands = ["seal", "open", "log", "show", "trust", "key", "export -o -", "broker stop", f"rm f --interval {other}"]
    script = "; ".join(f"observer {command} >/dev/null; echo $?" for command in commands)
    assert site.run(script).stdout.split() == ["1"] * len(commands)
    shown = site.json("show")
    assert [row["reason"] for row in shown["changes"]] == ["not-permitted"] * len(commands)
    assert site.json("show", other)["status"] == "open"


def test_the_designs_example_works_inside_and_leaves_the_sealing_to_the_launcher(site):
    program = "from observer import Client\nfor n in 'ab':\n with Client() as c, c.open('.') as i: i.write(n, b'x')"
    site("run", "--read-only", "--", "python", "-c", program)
    assert site.rows() == [("accepted", "write", "a"), ("accepted", "write", "b")]


def test_nobody_else_can_write_in_or_seal_a_runs_interval(site):
    with site.held_run():
        interval = site.json("show")["id"]
        site("write", "f", "--interval", interval, status=1)
        site("seal", interval, status=1)
    assert site.json("show")["counts"]["attempted"] == 0


def test_what_the_host_would_run_is_denied_unless_allowed(site):
    script = "for p in .git/hooks/pre-commit .mcp.json .envrc; do echo x | observer write $p; done; true"
    assert "--allow" in site.run(script, "--allow", ".envrc").stderr
    assert os.listdir(site.workspace) == [".envrc"]


def test_paths_are_taken_from_the_current_folder(site):
    site.host("git init -q; mkdir sub")
    site.run(
        "echo 1 | observer write f; echo 2 | observer write ../g; true", "--scope", ".", cwd=site.workspace / "sub"
    )
    assert site.rows() == [("accepted", "write", "sub/f"), ("denied", "write", "g")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scope", "../elsewhere"], "cannot be a scope"),
        (["--deny", "!x"], "pattern"),
        (["--declaration", "missing"], "cannot read the declaration"),
        (["--bundle", "missing/bundle"], "cannot write"),
        (["--read", "missing"], "no such file"),
        (["--env", "UNSET"], "not set"),
        (["--lifetime", "soon"], "not a duration"),
    ],
)
def test_if_the_set_up_fails_the_agent_does_not_start(site, options, message):
    failed = site.run("echo started", *options, status=125)
    assert (failed.stdout, message in failed.stderr, "Traceback" in failed.stderr) == ("", True, False)


def test_without_a_working_bubblewrap_the_agent_does_not_start(site):
    command = ("run", "--read-only", "--", "/bin/echo", "started")
    assert "bubblewrap: it is not installed" in site(*command, env={"PATH": str(site.out)}, status=125).stderr
    (site.out / "bwrap").symlink_to("/bin/false")
    failed = site(*command, env={"PATH": str(site.out)}, status=125)
    assert (failed.stdout, "could not set up" in failed.stderr) == ("", True)
    assert site.json("log") == []


@pytest.mark.parametrize(
    ("weakening", "fault"),
    [
        ("a[a.index('--seccomp'):a.index('--seccomp') + 2] = []; os.close(4)", "seccomp"),
        ("a.remove('--unshare-ipc')", "ipc namespace"),
        ("a.remove('--unshare-pid'), a.remove('--as-pid-1')", "pid namespace"),
        ("a[a.index('--cap-drop')] = '--cap-add'", "capabilities"),
        ("a[a.index(WORK) - 1] = '--bind'", "can write to"),
        ("a[a.index('--chdir'):0] = ['--bind', WORK + '/..', '/mnt']", "can write to /mnt"),
        ("a[a.index('--chdir'):0] = ['--ro-bind', '/proc', '/proc']", "host's processes"),
        ("a[a.index('--chdir'):0] = ['--tmpfs', WORK]", "does not see the workspace"),
        ("os.dup2(os.open('.', os.O_RDONLY), 9)", "descriptor 9"),
    ],
)
def test_the_broker_believes_the_kernel_and_not_the_launcher(site, weakening, fault):
    wrapper = site.out / "bin" / "bwrap"
    wrapper.parent.mkdir()
    python = Path(site.command).with_name("python")
    start = f"#!{python}\nimport os, sys\na, WORK = sys.argv, '{site.workspace}'"
    wrapper.write_text(f"{start}\n{weakening}\nos.execv('/usr/bin/bwrap', a)\n")
    wrapper.chmod(0o755)
    failed = site.run("echo started", env={"PATH": f"{wrapper.parent}:/usr/bin:/bin"}, status=125)
    assert fault in failed.stderr
    assert (failed.stdout, site.json("log")) == ("", [])


def test_an_interrupt_reaches_the_agent_and_the_interval_is_sealed(site):
    with site.held_run(before="trap 'echo bye | observer write f; exit 9' INT") as run:
        run.send_signal(signal.SIGINT)
        assert run.wait() == 9
    assert (site.json("show")["status"], site.rows()) == ("complete", [("accepted", "write", "f")])


def is_running(marker):
    return subprocess.run(["pgrep", "-f", marker], capture_output=True, check=False).returncode == 0


def test_nothing_outlives_the_agent(site):
    marker = f"86400.{os.getpid()}"
    site.run(f"setsid sleep {marker} >/dev/null 2>&1 &")
    assert not is_running(marker)


def test_a_killed_launcher_takes_the_agent_along_and_leaves_the_interval_incomplete(site):
    marker = f"86401.{os.getpid()}"
    with site.held_run(before=f"(sleep {marker} &)") as run:
        kill(run.pid)
    wait_for(lambda: site.json("show")["status"] == "incomplete" and not is_running(marker))
    assert list(site.gaps()) == ["run-lost"]


@pytest.mark.parametrize(("ending", "gap"), [("kill", "crash"), ("stop", "run-lost")])
def test_a_run_whose_broker_ends_is_incomplete(site, ending, gap):
    with site.held_run("echo 1 | observer write early", "echo 2 | observer write late") as run:
        site.kill_broker() if ending == "kill" else site("broker", "stop")
    assert (run.returncode, "incomplete" in run.err) == (125, True)
    assert os.listdir(site.workspace) == ["early"]
    assert list(site.gaps()) == [gap]
    assert site.verify(status=3)["verdict"] == "incomplete"
