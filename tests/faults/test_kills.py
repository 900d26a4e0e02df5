"""Real processes, killed with SIGKILL."""

from tests.faults.admit_kills import kill_admit
from tests.faults.kills import kill_broker
from tests.support.reference import root_of
from tests.support.site import kill

FIVE_HUNDRED_FILES = """
for n in $(seq 500); do
    if echo $n 2>/dev/null >$n && { [ $((n % 50)) != 0 ] || sync $n; }; then echo wrote $n; else echo failed $n; fi
    # So that some writes are sure to come after the kill.
    [ $n != 400 ] || read -r _
done
"""


def test_a_broker_that_is_killed_under_load_loses_nothing():
    assert kill_broker(0, 3)["kills"] == 3


def test_a_killed_admit_neither_loses_nor_repeats_an_admission():
    assert any(kill_admit(seed, 1)["kills of admit"] for seed in range(10))


def test_j1_the_broker_is_killed_while_the_agent_writes_500_files(site):
    site("trust")
    pid = site.broker_pid()
    run = site.start("run", "--", "sh", "-c", FIVE_HUNDRED_FILES, bufsize=0)
    while (line := run.stdout.readline()) != b"wrote 120\n":
        assert line.startswith(b"wrote")
    kill(pid)
    said = run.communicate(b"\n", timeout=60)[0].decode().splitlines()
    assert run.returncode == 125
    assert said[-100:] == [f"failed {number}" for number in range(401, 501)]

    shown = site.json("show")
    assert (shown["status"], set(site.gaps()) - {"journal-cut"}) == ("incomplete", {"crash"})
    recorded = {row["path"] for row in shown["changes"] if row["outcome"] == "accepted" and row["op"] == "write"}
    assert recorded == {path.name for path in site.workspace.iterdir()}
    assert all((site.workspace / str(number)).read_text() == f"{number}\n" for number in range(1, 101))
    assert site.verify(status=3)["after_root"] == root_of(site.workspace)
    assert site.json("fsck")["clean"]
