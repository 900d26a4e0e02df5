import fcntl
import hashlib

import pytest

STALE = "Stale file handle"

COUNTING = """
import errno, fcntl, os, sys
way = sys.argv[1]

def truncating():
    with open("count") as file:
        count = int(file.read())
    with open("count", "w") as file:
        file.write(str(count + 1))

def renaming():
    with open("count") as file:
        count = int(file.read())
    with open(draft := "draft-" + sys.argv[2], "w") as file:
        file.write(str(count + 1))
    os.rename(draft, "count")

def in_place(lock=lambda *_: None):
    with open("count", "r+b", buffering=0) as file:
        lock(file, fcntl.LOCK_EX)
        count = int(file.read())
        file.seek(0)
        file.write(b"%d" % (count + 1))

def beside_a_lock_file():
    with open("count.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        truncating()

def on_a_kept_descriptor(data=os.open("count", os.O_RDWR) if way == "kept" else None):
    with open("mutex", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.pwrite(data, b"%d" % (int(os.pread(data, 9, 0)) + 1), 0)

def under_a_folder():
    while True:
        try:
            os.mkdir("mutex")
            break
        except FileExistsError:
            os.sched_yield()
    truncating()
    os.rmdir("mutex")

step = {
    "truncating": truncating, "renaming": renaming, "in place": in_place, "lock file": beside_a_lock_file,
    "flock": lambda: in_place(fcntl.flock), "lockf": lambda: in_place(fcntl.lockf), "folder": under_a_folder,
    "kept": on_a_kept_descriptor,
}[way]
print("ready", flush=True)
sys.stdin.readline()
done = refused = 0
while done < int(sys.argv[3]):
    try:
        step()
        done += 1
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        refused += 1
print(refused)
"""


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def count_together(site, ways, times):
    """Returns how often the agents met ESTALE."""
    site.host("printf 0 >count")
    agents = [
        site.start("run", "--", "observer-python", "-c", COUNTING, way, str(number), str(times))
        for number, way in enumerate(ways)
    ]
    for agent in agents:
        assert agent.stdout.readline() == b"ready\n", agent.stderr.read()
    for agent in agents:
        agent.stdin.write(b"\n")
        agent.stdin.flush()
    outputs = [agent.communicate(timeout=250) for agent in agents]
    assert [agent.returncode for agent in agents] == [0] * len(ways), outputs
    assert (site.workspace / "count").read_text() == str(len(ways) * times)
    return sum(int(out) for out, _ in outputs)


def test_eight_agents_that_retry_lose_no_increment(site):
    assert count_together(site, ["truncating"] * 4 + ["renaming"] * 2 + ["in place"] * 2, 200) > 0


def test_eight_agents_under_flock_are_never_refused(site):
    assert count_together(site, ["lock file"] * 8, 200) == 0


@pytest.mark.parametrize("way", ["flock", "lockf", "folder", "kept"])
def test_other_ways_to_lock_hold_across_runs(site, way):
    assert count_together(site, [way] * 3, 20) == 0


def test_a_stale_change_fails_and_names_both_sides(either_site):
    site = either_site
    site.host("echo 0 >f")
    with site.shell("--name", "slow") as slow:
        assert slow("cat f") == "0"
        site.agent("echo 1 >f", "--name", "quick")
        quick = site.json("show")
        for change in ("echo 2 >f", "echo 2 >t; mv t f", "truncate -s 0 f", "printf 2 | dd of=f conv=notrunc"):
            assert STALE in slow(change)
        for change in (
            "echo 2 >/tmp/t; mv /tmp/t f",
            "cp -f t f",
            "mv f f~",
            "flock f true; flock f sh -c 'echo 2 >f'",
        ):
            assert STALE in slow(change)
        assert "quick" in slow("echo 2 | observer write f")
        assert slow("echo more >>f") == ""
        assert STALE in slow("echo 2 >f")
        assert slow("cat f") == "1\nmore"
        assert slow("echo 2 >f; echo 3 | observer write f; echo 4 >f; sync f") == ""
        site.host("echo person >f")
        assert STALE in slow("sed s/a/b/ /dev/null >f")
    assert (site.workspace / "f").read_text() == "person\n"
    shown = site.json("show", next(each["id"] for each in site.json("log") if each["name"] == "slow"))
    first, *_, last = (row for row in shown["changes"] if row["outcome"] == "denied")
    written = next(row["record"] for row in quick["changes"] if row["op"] == "write")
    assert (first["reason"], first["actor"]) == ("stale", shown["actor"])
    assert first["race"] == {
        "path": "f",
        "read": sha256("0\n"),
        "found": sha256("1\n"),
        "actor": quick["actor"],
        "interval": quick["id"],
        "record": written,
    }
    assert (last["race"]["actor"], last["race"]["read"]) == ("outside", sha256("4\n"))
    assert site.verify(shown["id"])["status"] == "complete"


def test_what_was_read_counts_however_the_file_was_replaced(site):
    site.host("mkdir d; echo 0 | tee d/saved d/remade d/held d/unread d/same >/dev/null; : >d/empty")
    with site.shell() as agent:
        agent("cat d/saved d/remade d/empty d/same; exec 3<>d/held; read line <&3; mv d e")
        site.host("cd e; echo 1 >t; mv t saved; rm remade; echo 1 | tee unread empty >/dev/null; echo 0 >same")
        site.host("cd e; echo 1 >t; mv t held")
        agent("ls e")
        site.host("echo 1 >e/remade")
        for name in ("saved", "remade", "empty"):
            assert STALE in agent(f"echo 2 >e/{name}")
        assert STALE in agent("/bin/echo 2 >&3")
        agent("cat e/saved")
        site.host("cp -a e copy; rm -r e")
        agent("ls")
        site.host("cp -a copy e; echo new >e/saved")
        assert STALE in agent("ls e; echo 2 >e/saved")
        site.host("echo 1 >e/saved")
        assert agent("sync e/unread; echo 2 >e/unread; echo 2 >e/same") == ""
    assert site.host("cd e; cat saved remade empty held unread same") == "1\n1\n1\n1\n2\n2\n"


def test_a_setting_records_the_race_and_lets_the_change_pass(site):
    site.host("echo 0 | tee f out.gen")
    with site.shell("--races", "record", "--derived", "*.gen") as agent:
        agent("cat f out.gen")
        site.host("echo 1 | tee f out.gen")
        assert agent("echo 2 >f; echo 2 >out.gen") == ""
    races = [(row["outcome"], row["race"]["found"]) for row in site.json("show")["changes"] if "race" in row]
    assert races == [("accepted", sha256("1\n"))]
    assert site("cat", sha256("1\n")).stdout == "1\n"
    assert "lost" in site("show").stdout


def test_a_workspace_cannot_switch_the_refusal_off(site):
    site.host("""printf 'races = "record"\\nderived = ["*"]\\n' >observer.toml""")
    site.agent("true")
    assert {"races", "derived"}.isdisjoint(site.json("show")["authority"]["policy"])


def test_flock_holds_against_the_host_and_shared_locks_go_together(site):
    site.host("echo pid >lock")
    with site.shell() as one, site.shell() as other, open(site.workspace / "lock") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert one("exec 9>lock; sync lock; flock -n 9 || echo busy") == "busy"
        fcntl.flock(held, fcntl.LOCK_SH)
        assert one("flock -sn 9 && echo got") == other("flock -sn lock echo got") == "got"
        fcntl.flock(held, fcntl.LOCK_UN)
        assert one("flock 9 && echo got") == "got"
        assert other("echo pid >lock; sync lock; flock -w 0.05 lock true || echo busy") == "busy"
        one("exec 9>&-")
        assert other("flock lock echo got") == "got"


BUILDING = """
for round in 1 2 3 4; do
    echo "int $1(void) { return $round; }" >$1.c; echo "$1 = $round" >$1.py
    flock .build make -s; flock .build ./program
    observer-python -c 'import one, two'
    git status --short >/dev/null
    flock .commit sh -ec "until git add $1.c; do :; done; until git commit -qm '$1 $round' $1.c $1.py; do :; done"
done
"""


def test_two_agents_using_git_and_building_in_one_tree_meet_no_conflict(site):
    (site.workspace / "Makefile").write_text("program: main.o one.o two.o\n\tcc -o $@ $^\n")
    site.host("echo 'int main(void) { return 0; }' >main.c; touch one.c two.c one.py two.py")
    site.host("git init -q; git add .; git commit -qm first")
    agents = [site.start("run", "--", "sh", "-ec", BUILDING, "sh", name) for name in ("one", "two")]
    errors = [agent.communicate(timeout=120)[1].decode() for agent in agents]
    assert [agent.returncode for agent in agents] == [0, 0], errors
    assert site.host("git fsck --strict; git rev-list --count HEAD") == "9\n"
    for interval in site.json("log"):
        shown = site.json("show", interval["id"])
        assert shown["gaps"] == []
        assert [row for row in shown["changes"] if "race" in row or row.get("reason") == "stale"] == []
