import json
import subprocess
from pathlib import Path

import msgspec
from msgspec.structs import replace

from journal.authority import Authority
from journal.delegation import widenings
from journal.log.heads import Trust
from journal.verify import verify
from tests.support.site import wait_for


def by_name(site):
    return {each["name"]: each for each in site.json("log")}


def test_the_example_keeps_every_key_and_undoes_one_agent(site):
    example = Path(__file__).parents[2] / "examples/three-agents"
    story = subprocess.run([example], env=site.env, capture_output=True, text=True, check=True).stdout
    _, run, before, graph, undo, after = story.split("\n$ ")
    keys = before.splitlines()[1:]
    assert sorted(keys) == ["admin=0", "alpha=secret", "beta=secret", "gamma=secret"]
    assert "Stale file handle" in run
    assert all(word in graph for word in ("alpha", "beta", "gamma", "vault/keys", "conflict", "delegat"))
    assert after.splitlines()[1:] == [keys[0], *keys[2:]]
    assert all(f"affects   {key.partition('=')[0]}" in undo for key in keys[2:])


def test_a_delegate_has_its_own_identity_and_chain_and_its_parents_streams(either_site):
    site = either_site
    script = """
        echo parent >a; touch /tmp/private
        echo input | observer run --name child --env WORD=hello -- sh -ec '
            cat a - >b; echo $WORD; test ! -e /tmp/private; test $(ls /proc | grep -c "^[0-9]") -lt 8
            observer run --name grandchild -- sh -c "echo \\$WORD | observer write c"; exit 7' >log || echo status $?
        cat b c log
    """
    ran = site.agent(script, "--name", "parent")
    assert ran.stdout == "status 7\nparent\ninput\nhello\nhello\n"
    parent, child, grandchild = map(by_name(site).get, ("parent", "child", "child/grandchild"))
    assert len({each["actor"] for each in (parent, child, grandchild)}) == 3
    for above, below, path in ((parent, child, "b"), (child, grandchild, "c")):
        verified = site.verify(below["id"])
        assert (verified["authority"]["parent"]["actor"], verified["status"]) == (above["actor"], "complete")
        assert verified["confinement"] == above["confinement"]
        assert verified["authority"]["principal"] == above["authority"]["principal"]
        rows = site.json("show", above["id"])["changes"]
        assert {row["actor"] for row in rows if row["path"] == path} == {below["actor"]}
        assert [row["to"] for row in rows if row["op"] == "delegate"] == [below["id"]]


WIDER = [
    "--scope .",
    "--allow secret",
    "--allow .envrc",
    "--operations write,chmod",
    "--max-bytes 2K",
    "--lifetime 2h",
    "--allow-host example.invalid",
    "--forward 9",
    "--network open",
    "--read /var",
    "--share /var",
    "--scratch d/cache",
    "--profile codex",
    "--races record",
    "--derived x",
]


def test_a_widened_delegation_is_denied_and_recorded(site):
    site.host("mkdir d")
    limits = ("--scope", "d", "--deny", "secret", "--operations", "write", "--max-bytes", "1K", "--lifetime", "1h")
    script = "; ".join(f"observer run {wish} -- echo started || echo $?" for wish in WIDER)
    ran = site.agent(script, *limits)
    assert ran.stdout.split() == ["125"] * len(WIDER)
    assert f"complete: {len(WIDER)} denied" in ran.stderr
    assert site.denials() == [("widened", "echo")] * len(WIDER)
    (parent,) = site.json("log")

    # The verifier holds a delegate to what the broker never lets a parent ask for, too.
    authority = msgspec.convert(parent["authority"], Authority)
    assert list(widenings(authority, authority)) == []
    for wider in (
        replace(authority, expires=None),
        replace(authority, principal=7),
        replace(authority, launch=replace(authority.launch, returns=(".bashrc",))),
        *(replace(authority, policy=replace(authority.policy, **{key: ()})) for key in ("protect", "deny", "scope")),
    ):
        assert len(list(widenings(wider, authority))) == 1


def test_a_delegate_is_held_to_less_and_to_what_its_parent_has_left(site):
    site.host("mkdir d; echo key >d/key; echo token >token; printf '#!/bin/sh\\n' >tool; chmod +x tool")
    script = """
        observer run --name narrow --scope d --deny '*.md' --hide key -- sh -ec '
            printf 12345 >d/ok; ! echo 1 >top; ! echo 1 >d/a.md; ! cat d/key; ! cat token; ! echo 1 >d/.envrc'
        observer run --name second -- sh -ec '! printf 123456 | observer write big; printf 123 >small'
        ! printf 123 | observer write more
        ! observer run --hide tool -- ./tool
    """
    assert "cannot see" in site.agent(script, "--hide", "token", "--max-bytes", "10").stderr
    assert site.host("find . -type f | sort") == "./d/key\n./d/ok\n./small\n./token\n./tool\n"
    assert site.verify(by_name(site)["narrow"]["id"])["authority"]["policy"]["scope"] == ["d"]


IMPOSING = """
import json, os, socket, sys

def ask(path, request, *streams):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        data = json.dumps(request).encode()
        message = len(data).to_bytes(4, "big") + data + bytes(4 * (request.get("type") == "submit"))
        socket.send_fds(connection, [message], streams)
        return json.loads(connection.recv(65536)[4:])

broker, launcher = os.environ["OBSERVER_SOCKET"], "/run/observer/launcher.sock"
if len(sys.argv) == 1:
    print(ask(broker, {"type": "hello", "version": 1})["ok"]["interval"])
    print(ask(broker, {"type": "delegate", "name": "wide", "top": os.getcwd()})["ok"]["ticket"])
else:
    write = {"type": "submit", "interval": sys.argv[1], "operations": [{"op": "write", "path": "forged"}]}
    print(ask(broker, write)["error"]["reason"])
    start = {"ticket": sys.argv[2], "executable": "/bin/true", "command": ["true"], "cwd": "/", "variables": {}}
    print(ask(launcher, start | {"has_terminal": False, "attest": None}, 0, 1, 2)["error"]["message"])
"""


def test_a_delegate_cannot_use_its_parents_interval_or_ticket(site):
    (site.workspace / "impose.py").write_text(IMPOSING)
    ran = site.agent("observer run --name child -- observer-python impose.py $(observer-python impose.py)")
    assert ran.stdout.splitlines() == [
        "not-permitted",
        "that ticket is used, its run has ended, or it is another run's",
    ]
    assert set(by_name(site)) == {"sh", "child"}
    assert not (site.workspace / "forged").exists()


HOLDING_ON = """
import json, os, socket
def send(connection, request, *descriptors):
    data = json.dumps(request).encode()
    socket.send_fds(connection, [len(data).to_bytes(4, "big") + data], descriptors)
def start(executable, *command):
    broker, launcher = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    broker.connect(os.environ["OBSERVER_SOCKET"]), launcher.connect("/run/observer/launcher.sock")
    send(broker, {"type": "delegate", "name": "late", "top": os.getcwd()})
    request = {"ticket": json.loads(broker.recv(4096)[4:])["ok"]["ticket"], "executable": executable, "attest": None}
    request |= {"command": command, "cwd": os.getcwd(), "variables": {}, "has_terminal": False}
    send(launcher, request, launcher.fileno(), 1, 2)
    return launcher, *socket.recv_fds(launcher, 4096, 1)[:2]
for path in ("link/../../../../../../../../../../bin/sh", os.getcwd() + "/link/sh"):
    print(json.loads(start(path, "sh")[1][4:])["error"]["message"][:23])
launcher, _, (gate,) = start("/bin/sh", "sh", "-c", "sleep 200; touch late")
os.write(gate, b"G")
socket.send_fds(launcher, [b"x"], [gate])
"""


def test_a_parent_can_neither_look_at_the_host_nor_leave_a_delegate_behind(site):
    site.host(f"mkdir {site.out}/unseen; ln -s /bin/sh {site.out}/unseen/sh; ln -s {site.out}/unseen link")
    (site.workspace / "hold.py").write_text(HOLDING_ON)
    assert site.agent("observer-python hold.py").stdout == "the delegate cannot see\n" * 2
    assert by_name(site)["late"]["status"] == "complete"


def test_a_delegate_in_a_worktree_stays_there_and_hiding_must_hold(site):
    site.host("echo key >tracked; echo 'deny = [\"kept\"]' >observer.toml; git init -q; git add .; git commit -qm 1")
    site.host("git worktree add -q tree; rm observer.toml; mkdir plain")
    script = """
        cd tree; observer run -- sh -ec 'echo 1 >own; ! echo 1 >../top; ! rm .git; ! echo 1 >kept'; cd ..
        env -u TOKEN observer -C plain run -- sh -ec 'echo 1 >own; ! echo 1 >../top; echo ${TOKEN-none} $OTHER'
        ! observer run --hide tracked -- git show HEAD:tracked
    """
    ran = site.agent(script, "--env", "TOKEN=secret", "--env", "OTHER=kept")
    assert (ran.stdout, "git's objects hold it" in ran.stderr) == ("none kept\n", True)
    assert site.host("ls . plain tree | xargs") == ".: plain tracked tree plain: own tree: observer.toml own tracked\n"
    assert "needs the view" in site.run("observer run --hide own -- cat plain/own", status=125).stderr


def test_the_verifier_refuses_a_delegate_without_its_own_parent(site):
    for name in ("one", "other"):
        site.agent(f"observer run --name {name} -- true")
    one, other = (site.export(by_name(site)[name]["id"]).read_bytes().splitlines(True) for name in ("one", "other"))
    (site.out / "mixed").write_bytes(b"".join([*one[:4], other[4], *one[5:]]))
    assert "the parent should be" in site("verify", site.out / "mixed", "--trust", site.trust(), status=1).stdout


def test_a_parents_variables_reach_no_program_on_the_host(site):
    site.host(
        "echo '#include <stdio.h>\n__attribute__((constructor)) void f() { fclose(fopen(MARK, \"w\") ?: stdin); }' >m.c"
    )
    site.host(f"""cc -shared -fPIC -DMARK='"{site.out}/escaped"' -o m.so m.c""")
    ran = site.agent("observer run --env LD_PRELOAD=$PWD/m.so -- sh -c 'echo $LD_PRELOAD'")
    assert ran.stdout.endswith("m.so\n")
    assert not (site.out / "escaped").exists()


def test_a_delegate_ends_with_its_parent_and_gets_its_signals(site):
    script = """
        observer run --name told -- sh -c 'trap "echo bye >told; exit" TERM; touch one; sleep 100 & wait' & told=$!
        observer run --name left -- sh -c 'touch two; sleep 100' &
        until [ -e one -a -e two ]; do sleep 0.02; done
        kill $told; wait $told || true
    """
    site.agent(script)
    assert {name: each["status"] for name, each in by_name(site).items()} == dict.fromkeys(
        ("sh", "told", "left"), "complete"
    )
    assert (site.workspace / "told").read_text() == "bye\n"

    launcher = site.start("run", "--", "observer", "run", "--", "sh", "-c", "echo ready; sleep 100")
    assert launcher.stdout.readline() == b"ready\n"
    launcher.kill()
    launcher.communicate(timeout=30)
    wait_for(lambda: site.json("broker", "status")["open_intervals"] == 0)


def test_sixty_four_runs_at_once_all_seal_and_verify(site):
    script = 'echo "$0" >"file-$0"; echo "$0" >>log; echo ready; read -r _'
    runs = [site.start("run", "--", "sh", "-c", script, str(number)) for number in range(64)]
    assert [run.stdout.readline() for run in runs] == [b"ready\n"] * 64
    assert site.json("broker", "status")["open_intervals"] == 64
    for run in runs:
        run.stdin.write(b"\n")
        run.stdin.flush()
    errors = [run.communicate(timeout=200)[1] for run in runs]
    assert [run.returncode for run in runs] == [0] * 64, errors
    assert sorted(map(int, (site.workspace / "log").read_text().split())) == list(range(64))
    trust = msgspec.convert(json.loads(site.trust().read_text()), Trust)
    with site.client() as client:
        intervals = client.log(site.workspace)
        assert len(intervals) == 64
        for interval in intervals:
            client.export((bundle := bytearray()).extend, site.workspace, interval.id)
            seal = verify(bytes(bundle).splitlines(), trust).seal
            assert (seal.status, seal.tally.gaps) == ("complete", [])


def test_a_run_is_reviewed_undone_and_admitted_with_its_delegates(site):
    store = site.store()
    site.agent("echo 1 >a; observer run --name child -- sh -c 'echo 2 >b; observer run -- touch c'", "--name", "top")
    assert site.json("show")["name"] == "top"
    assert all(f"b/{name}" in site("diff").stdout for name in "abc")
    (site.out / "policy.toml").write_text("")
    bundles = [site.export(each["id"], name=each["id"]) for each in reversed(site.json("log"))]
    admit = ("--store", store, "--policy", site.out / "policy.toml")
    assert "other actors" in site("admit", bundles[0], *admit, status=1).stderr
    site("admit", *bundles, *admit)
    site("undo", "--yes")
    assert list(site.workspace.iterdir()) == []
