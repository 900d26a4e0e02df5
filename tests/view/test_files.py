"""The scenarios about files, and what the view records."""

import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import closing
from hashlib import sha256

import pytest
from watchdog.events import FileSystemEventHandler
from watchdog.observers import Observer

from tests.support.site import wait_for

DATES = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'"


def digest(text):
    return sha256(text.encode()).hexdigest()


def python(code):
    return f"observer-python - <<'END'\n{code}\nEND\n"


@pytest.mark.parametrize("before", ["true", "mkdir p; echo 0 > p/f"])
def test_f1_a_folder_rename_is_one_record(site, before):
    site.host(before)
    site.agent("mkdir -p p; echo 1 >p/f; echo 2 >p/t; mv p/t p/f; mv p q; echo 3 >>q/f")
    assert (site.workspace / "q/f").read_text() == "2\n3\n"
    assert [row[1:] for row in site.rows()][-5:] == [
        *(("write", "p/f"), ("write", "p/t"), ("rename", "p/t"), ("rename", "p"), ("write", "q/f"))
    ]
    site.admit()


def test_f2_the_hosts_edits_show_at_once_and_are_not_the_agents(site):
    file = site.workspace / "f"
    file.write_text("short")
    with site.shell() as ask:
        for number in range(20):
            assert ask("cat f") == file.read_text()
            file.write_text("longer " * (number + 2) + "in place")
            assert ask("cat f") == file.read_text()
            (site.out / "new").write_text(f"by rename {number}")
            (site.out / "new").rename(file)
    shown = site.json("show")
    assert {row["agent"] for row in shown["changes"]} == {"outside"}
    assert digest("by rename 7") in [row["sha256"] for row in shown["reads"]]


def test_names_modes_and_listings_follow_the_host(site):
    site.host("mkdir d; echo 1 > d/old; ln -s d/old l")
    look = "cat d/new; ls -R . | xargs; readlink l; stat -c '%a %Y' d/*"
    with site.shell() as ask:
        ask(look)
        for change in (
            "echo 2 > d/new; rm d/old",
            "chmod 600 d/new; touch -d @5 d/new",
            "ln -sfn d l",
            "mv d e; mkdir d; echo 3 > d/new",
        ):
            expected = site.host(f"{change}; {look}").strip()
            wait_for(lambda expected=expected: ask(look) == expected)


def test_two_runs_see_each_others_changes_and_both_append(site):
    site.host("echo start > log")
    with site.shell() as one, site.shell() as other:
        one("cat new; ls")
        other("echo made > new; sync new")
        wait_for(lambda: one("cat new") == "made")
        for number in range(30):
            one(f"echo one {number} >> log")
            other(f"echo other {number} >> log")
        wait_for(lambda: one("cat log") == other("cat log") == site.host("cat log").strip())
    lines = (site.workspace / "log").read_text().splitlines()
    assert (len(lines), len(set(lines)), one.status, other.status) == (61, 61, 0, 0)


def test_a_reader_keeps_the_file_that_it_opened(site):
    site.host("echo old > mine; echo old > theirs")
    with site.shell() as ask:
        ask("exec 7<mine 8<theirs; rm mine; sync .")
        site.host("echo new > t; mv t theirs")
        assert ask("cat theirs; cat <&7; cat <&8") == "new\nold\nold"


@pytest.mark.parametrize(
    "change", ["echo x >> dep.js", "chmod 700 dep.js", "touch -d @5 dep.js", "truncate -s 2000 dep.js"]
)
def test_f3_a_hard_link_to_the_outside_is_no_way_out(site, change):
    site.host("seq 2000 > ../s; ln ../s dep.js")
    look = "sha256sum < ../s; stat -c '%a %Y' ../s"
    before = site.host(look)
    site.agent(change)
    assert site.host(look) == before != site.host(look.replace("../s", "dep.js"))
    site.admit()


WRITERS = """
import os, sqlite3
sqlite3.connect("db").executescript("pragma journal_mode = wal; create table if not exists t (a)")
child = os.fork()
db = sqlite3.connect("db", timeout=60, isolation_level=None)
for n in range(200):
    db.execute("insert into t values (?)", [os.urandom(3000)])
if child:
    os.wait()
    print(*db.execute("select count(*), (select * from pragma_integrity_check) from t").fetchone())
"""


def test_f4_sqlite_in_wal_mode_with_two_writers(site):
    assert site.agent(python(WRITERS)).stdout == "400 ok\n"
    site.admit()
    assert site.host("sqlite3 db 'pragma integrity_check; select count(*) from t'") == "ok\n400\n"


def test_f4_a_database_that_is_open_elsewhere_is_busy(site):
    site.host("sqlite3 db 'pragma journal_mode = wal; create table t (a)'")
    insert = "sqlite3 db 'insert into t values (1); select count(*) from t'"
    with site.shell() as first, site.shell() as second:
        first("mkfifo /tmp/in /tmp/out; sqlite3 db </tmp/in >/tmp/out & exec 7>/tmp/in 8</tmp/out")
        assert first("echo 'insert into t values (0); select 7;' >&7; head -n 1 <&8") == "7"
        assert "database is locked" in second(insert)
        assert "database is locked" in site.host(f"{insert} 2>&1 || true")
        first("exec 7>&-; wait")
        wait_for(lambda: second(insert) == "2")
        wait_for(lambda: site.host("sqlite3 db 'select 1 from t limit 1' 2>&1 || true") == "1\n")
        with closing(sqlite3.connect(site.workspace / "db")) as on_the_host:
            assert on_the_host.execute("select count(*) from t").fetchone() == (2,)
            assert "database is locked" in first(insert)
    assert site.host("sqlite3 db 'pragma integrity_check'") == "ok\n"


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_f5_locks_exclude_each_other(site, lock):
    code = f"""
import fcntl, os
open("n", "w").write("0")
children = [os.fork() for _ in range(2)]
for _ in range(50):
    with open("n", "r+") as file:
        fcntl.{lock}(file, fcntl.LOCK_EX)
        count = int(file.read())
        file.seek(0)
        file.write(str(count + 1))
for child in children[::-1]:
    os.waitpid(child, 0) if child else os._exit(0)
"""
    site.agent(python(code))
    assert (site.workspace / "n").read_text() == "200"


def test_a_wait_for_a_lock_ends_with_a_signal_or_with_the_lock(site):
    take = """observer-python -c 'import fcntl; fcntl.lockf(open("f", "r+"), fcntl.LOCK_EX); print("got")'"""
    with (site.workspace / "f").open("w") as held, site.shell() as ask:
        fcntl.lockf(held, fcntl.LOCK_EX)
        assert ask(f"timeout 0.5 {take}; echo $?") == "124"
        ask(f"{take} > /tmp/out &")
        fcntl.lockf(held, fcntl.LOCK_UN)
        assert ask("wait; cat /tmp/out") == "got"


def test_an_exclusive_lock_file_excludes_the_host_both_ways(site):
    with site.shell() as ask:
        ask("set -C; exec 7> index.lock")
        assert (site.workspace / "index.lock").exists()
        (site.workspace / "other.lock").write_text("the host's")
        assert "exists" in ask("(echo > other.lock)")
    assert (site.workspace / "other.lock").read_text() == "the host's"


def test_f6_watchers_inside_and_on_the_host_see_the_writes(site):
    seen, handler, watcher = [], FileSystemEventHandler(), Observer()
    handler.on_any_event = lambda event: seen.extend((event.src_path, event.dest_path))
    watcher.schedule(handler, site.workspace)
    watcher.start()
    code = """
import ctypes, os
libc = ctypes.CDLL(None)
watch = libc.inotify_init()
libc.inotify_add_watch(watch, b".", 8)
os.system("echo 1 > watched")
print(os.read(watch, 99)[16:].rstrip(b"\\0").decode())
"""
    assert site.agent(python(code)).stdout == "watched\n"
    wait_for(lambda: str(site.workspace / "watched") in seen)
    watcher.stop()


def test_f7_fifos_and_sockets_work_and_the_seal_does_not_hang(site):
    code = """
import socket
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("s"), server.listen(), client.connect("s"), client.send(b"two")
print(server.accept()[0].recv(9).decode())
"""
    assert site.agent(f"mkfifo p; echo one > p & cat p; {python(code)}").stdout == "one\ntwo\n"
    assert site.rows() == [("accepted", "special", "p"), ("accepted", "special", "s")]
    site.admit()


def test_f8_cp_a_keeps_a_read_only_mode_without_a_word(either_site):
    either_site.host("echo 1 > f; chmod 444 f; touch -d @1234.000000005 f")
    assert either_site.agent("cp -a f g 2>&1").stdout == ""
    assert either_site.host("stat -c '%a %.9Y' g") == "444 1234.000000005\n"


def test_f9_a_retargeted_link_commits_as_in_a_plain_folder(site):
    site.host(f"{DATES}; git init -q; ln -s A link; git add -A; git commit -qm one; cp -a . ../plain")
    script = (
        f"{DATES}; readlink link; ln -sfn B link; readlink link; git add -A; git commit -qm two; git rev-parse HEAD"
    )
    output = site.agent(script).stdout
    assert output.startswith("A\nB\n")
    assert output == site.host(f"cd ../plain; {script}")


def test_f10_git_status_has_nothing_to_say(user_site):
    user_site.host("git init -q; echo 1 > f; git add f; git commit -qm one")
    assert (
        user_site.agent("git status --short --ignored 2>&1; ls -A", "--scratch", "target").stdout == ".git\nf\ntarget\n"
    )
    assert user_site.host("ls -A") == ".git\nf\n"


def test_git_sees_a_quick_rewrite_though_the_hosts_git_wrote_the_index_since(site):
    site.host("git init -q; echo 0 >f; echo 0 >other; git add .; git commit -qm first")
    with site.shell() as ask:
        # Both versions must fall into one second, and the real file must not get its first inode back.
        with (site.workspace / "f").open():
            while (
                ask("echo 1 >f; git add f; a=$(stat -c %Z f); echo 2 >f; sync f; echo $((a - $(stat -c %Z f)))") != "0"
            ):
                pass
        time.sleep(1.05 - time.time() % 1)
        site.host("echo 1 >other; git add other")
        assert ask("git diff --name-only") == "f"


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_f11_a_commit_lands_in_the_common_git_folder(site, kind):
    site.host("git init -q main; cd main; git commit -q --allow-empty -m one")
    if kind == "worktree":
        site.host("git -C main worktree add -q ../inner")
        common, site.workspace = site.workspace / "main/.git", site.workspace / "inner"
    else:
        site.host("git init -q super; git -C super -c protocol.file.allow=always submodule -q add ../main inner")
        common, site.workspace = site.workspace / "super/.git/modules/inner", site.workspace / "super/inner"
    site.agent(f"echo n > n; git add n; git commit -qm two; ! echo evil > {common}/hooks/pre-commit")
    assert site.host("git log -1 --format=%s; git status --short; git fsck") == "two\n"
    rows = [row for row in site.json("show")["changes"] if row.get("workspace") == str(common)]
    assert any(row["path"].startswith("objects/") for row in rows)
    assert [row["path"] for row in rows if row["outcome"] == "denied"] == ["hooks/pre-commit"]
    site.admit()


def test_a_git_file_cannot_claim_somebody_elses_repository(site):
    site.host("git init -q ../other; echo 'gitdir: ../other/.git' > .git")
    site.agent("! ls ../other")
    assert site.json("show")["shared"] == []


def test_f12_odd_names_work_and_reach_the_terminal_as_inert_text(site):
    names = [b"\xc3\xa9 x", b"new\nline", b"\x1b[31m", b"\xff\xfe", b"x" * 255]
    code = f"""
import os
for name in {names!r}:
    os.mkdir(name), open(name + b"/" + name, "w").write("x"), os.symlink(name, name + b"/link")
    assert os.readlink(name + b"/link") == name and name in os.listdir(name)
"""
    summary = site.agent(python(code)).stderr
    assert sorted(os.listdir(bytes(site.workspace))) == sorted(names)
    assert (summary + site("show", "--reads").stdout).replace("\n", "").isprintable()
    site.admit()


def test_f13_appending_costs_what_is_appended(site):
    line = "x" * 99
    site.agent(f"for n in $(seq 10000); do echo {line} >> log; done")
    assert (site.workspace / "log").read_text() == f"{line}\n" * 10_000
    site("broker", "stop")
    # Whole versions would come to 5 GB.
    assert sum(path.stat().st_size for path in site.home.rglob("*") if path.is_file()) < 20 << 20
    assert site.json("show")["counts"]["accepted"] == 10_000
    assert site("cat", digest(f"{line}\n" * 7777)).stdout == f"{line}\n" * 7777
    site.admit()


@pytest.mark.parametrize(
    "script",
    [
        "echo 'exit 0' > test; sh test; echo 'exit 1' > test",
        python(
            "import os\nf = os.open('test', os.O_WRONLY)\n"
            "os.pwrite(f, b'0', 5)\nos.system('sh test')\nos.pwrite(f, b'1', 5)"
        ),
    ],
    ids=["closed", "held open"],
)
def test_f14_the_version_that_was_read_is_recorded_with_its_bytes(site, script):
    site.host("echo 'exit 1' > test")
    assert "transient  test" in site.agent(script).stderr
    shown = site.json("show")
    assert shown["before_root"] == shown["after_root"]
    assert [row["sha256"] for row in shown["changes"]] == [digest("exit 0\n"), digest("exit 1\n")]
    assert [(row["path"], row["sha256"]) for row in shown["reads"]] == [("test", digest("exit 0\n"))]
    assert site("cat", digest("exit 0\n")).stdout == "exit 0\n"


@pytest.mark.parametrize("wipe", ["os.pwrite(w, b'1', 5)", "os.ftruncate(w, 0)"])
def test_bytes_that_an_earlier_descriptor_could_read_are_recorded_too(site, wipe):
    site.host("echo 'exit 1' > test")
    opened = "import os\nr, w = os.open('test', os.O_RDONLY), os.open('test', os.O_WRONLY)"
    site.agent(python(f"{opened}\nos.pwrite(w, b'0', 5)\nos.read(r, 9)\n{wipe}"))
    assert site("cat", digest("exit 0\n")).stdout == "exit 0\n"


def test_each_record_names_the_process_and_each_version_is_read_once(site):
    site.host("echo 1 > f")
    site.agent("cat f f; head f; seq 3 > g; chmod 600 g; mv g h; tail h")
    shown = site.json("show")
    programs = [os.path.basename(row["peer"]["executable"]) for row in shown["changes"] + shown["reads"]]
    assert programs == ["seq", "chmod", "mv", "cat", "tail"]
    assert len({row["peer"]["pid"] for row in shown["changes"]}) == 3
    assert "unfinished-bytes" in shown["does_not_assert"]


def test_a_hard_link_made_inside_changes_under_each_name(site):
    assert site.agent("seq 1000 > a; ln a b; echo x >> a; chmod 600 b; stat -c %h a").stdout == "2\n"
    assert site.host("cmp a b; tail -qn 1 a b; stat -c %a a b") == "x\nx\n600\n600\n"
    site.admit()


def test_the_real_tree_follows_by_itself_and_fsync_waits_for_it(site):
    with site.shell() as ask:
        ask("echo 1 > closed; exec 7> held; echo 2 >&7")
        wait_for(lambda: site.host("cat closed held 2>&1 || true") == "1\n2\n")
        ask("echo 3 > synced; sync synced")
        site.kill_broker()
        assert (site.workspace / "synced").read_text() == "3\n"
        assert "not connected" in ask("(echo 4 > late)")
    assert (ask.status, list(site.gaps())) == (125, ["crash"])


def test_a_large_file_passes_through(site):
    inside = site.agent("head -c 30000000 /dev/urandom > big; cp big copy; echo end >> copy; sha256sum big copy").stdout
    assert inside == site.host("sha256sum big copy")
    site.admit()


def test_the_socket_and_the_view_agree(site):
    assert site.agent("echo 1 > a; observer mv a b; cat b; echo 2 | observer write b; cat b; ls").stdout == "1\n2\nb\n"
    site.admit()


def test_a_change_that_the_host_made_impossible_is_kept_and_named(site):
    site.host("mkdir d")
    with site.shell() as ask:
        ask("exec 7> d/f; echo precious >&7")
        (site.workspace / "d/f").mkdir()
        ask("exec 7>&-")
    assert (ask.status, site.gaps()["withdrawn"]) == (125, ["d/f"])
    assert site("cat", digest("precious\n")).stdout == "precious\n"


def test_a_large_folder_lists_wholly_while_it_changes(site):
    (site.workspace / "d").mkdir()
    for number in range(3000):
        (site.workspace / "d" / f"file-{number}").touch()
    code = "import os\nseen = [os.unlink(it) or it.name for it in os.scandir('d')]\nprint(len(set(seen)), len(seen))"
    assert site.agent(python(code)).stdout == "3000 3000\n"
    assert os.listdir(site.workspace / "d") == []


def test_a_patch_that_a_power_cut_lost_comes_back(site):
    site.host("seq 5000 > log; cp -a log ../before")
    with site.shell() as ask:
        expected = ask("echo a >> log; echo b >> log; sync log; cat log")
        site.kill_broker()
        shutil.copy2(site.out / "before", site.workspace / "log")
        next(site.home.glob("workspaces/*/applied")).unlink()
    assert (site.workspace / "log").read_text().strip() == expected


def test_a_reader_sees_each_write_to_a_new_file_at_once(site):
    code = """
import os
w, r = os.open("f", os.O_WRONLY | os.O_CREAT | os.O_EXCL), os.open("f", os.O_RDONLY)
for n in range(1, 300):
    os.write(w, b"x")
    assert os.pread(r, 999, 0) == b"x" * n
"""
    site.agent(python(code))
    assert (site.workspace / "f").read_text() == "x" * 299


def test_a_file_that_is_held_open_for_appending_shows_the_hosts_lines_too(site):
    site.host("echo start > log")
    with site.shell() as ask:
        ask("exec 7>> log; echo agent >&7")
        site.host("echo host >> log")
        wait_for(lambda: sorted(ask("cat log").split()) == ["agent", "host", "start"])


@pytest.mark.parametrize("mover", ["the host", "another run"])
@pytest.mark.parametrize(("move", "place"), [("mv d e", "e/f"), ("mv d/f rotated", "rotated")])
def test_a_file_that_is_being_written_follows_somebody_elses_rename(site, mover, move, place):
    site.host("mkdir d")
    with site.shell() as ask:
        ask("exec 7> d/f; echo 1 >&7; sync d/f")
        site.host(move) if mover == "the host" else site.agent(move)
        wait_for(lambda: ask(f"ls {place}") == place)
        ask("echo 2 >&7; exec 7>&-")
    assert (ask.status, site.host("grep -r .")) == (0, f"{place}:1\n{place}:2\n")


@pytest.mark.parametrize("change", ["echo theirs > t; mv t d/f", "rm -r d"])
def test_what_is_written_to_a_file_that_somebody_took_away_is_stored_and_mixes_with_nothing(site, change):
    site.host("mkdir d")
    with site.shell() as ask:
        ask("exec 7> d/f; echo the agents own >&7; sync d/f; exec 8< d/f")
        expected = site.host(f"{change}; cat d/f 2>&1 || true").strip()
        wait_for(lambda: ask("cat d/f") == expected)
        assert ask("echo end >&7; exec 7>&-; cat <&8") == "the agents own\nend"
    assert (ask.status, site.host("cat d/f 2>&1 || true").strip(), site.gaps()["conflict"]) == (0, expected, ["d/f"])
    assert site("cat", digest("the agents own\nend\n")).stdout == "the agents own\nend\n"


def test_two_runs_that_begin_one_log_at_once_lose_no_line(site):
    script = "for n in $(seq 300); do echo $0 $n >> log; done"
    with site.shell() as one, site.shell() as other:
        for name, ask in (("one", one), ("other", other)):
            ask(f"sh -c '{script}' {name} &")
        one("wait"), other("wait")
    assert (len(set((site.workspace / "log").read_text().splitlines())), one.status, other.status) == (600, 0, 0)


def test_a_lock_ends_with_its_holder(site):
    code = """
import fcntl, os
file = open("lock", "w")
if not os.fork():
    fcntl.lockf(file, fcntl.LOCK_EX)
    os._exit(0)
os.wait()
fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
print("got it")
"""
    assert site.agent(python(code)).stdout == "got it\n"


def test_a_writer_that_never_pauses_reaches_the_real_tree(site):
    with site.shell() as ask:
        ask("while :; do echo line; sleep 0.02; done > log &")
        wait_for(lambda: (site.workspace / "log").exists() and (site.workspace / "log").stat().st_size > 200)


@pytest.mark.parametrize("first", ["true", "cat <&7"])
def test_a_reader_that_follows_a_file_is_recorded_with_each_version(site, first):
    site.host("echo old > f")
    site.agent(f"exec 7< f; {first}; echo new >> f; cat <&7")
    assert [row["sha256"] for row in site.json("show")["reads"]] == [digest("old\n"), digest("old\nnew\n")]


def test_writes_renames_and_the_hosts_edits_in_one_folder_never_block_each_other(site):
    code = """
import os
w, r = os.open("a", os.O_WRONLY | os.O_CREAT | os.O_EXCL), os.open("a", os.O_RDONLY)
child = os.fork()
for _ in range(1500):
    os.write(w, b"x") if child else (os.rename("a", "b"), os.rename("b", "a"))
os.wait() if child else os._exit(0)
"""
    run = site.start("run", "--", "sh", "-c", python(code))
    while run.poll() is None:
        site.host("echo 1 >> other")
    assert (run.returncode, (site.workspace / "a").stat().st_size) == (0, 1500)


def test_a_large_log_of_the_hosts_is_not_hashed_for_each_line_and_is_never_stale(site):
    with (site.workspace / "log").open("ab", buffering=0) as log:
        log.truncate(100 << 20)
        with site.shell() as ask:
            for _ in range(40):
                log.write(b"line\n")
                ask("echo > unrelated; sync unrelated")
            log.write(b"last\n")
            assert ask("tail -c 5 log") == "last"
    assert 1 <= site.rows().count(("outside", "write", "log")) < 20


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("mv out old; mkdir out; echo y > out/x; rm -r old", ["changed    out/x"]),
        ("rm out/x; mv out e", ["removed    out/x", "moved      out -> e"]),
        ("mv out e; echo y > e/x", ["changed    e/x", "moved      out -> e"]),
        ("mkdir tmp; echo > tmp/a; mv tmp new", ["added      new/a", "folders    +new"]),
        ("chmod 700 out; chmod +x out/x; chmod -x out/x", ["transient  out/x", "folders    out (700)"]),
        ("sed -i s/x/y/ out/x; echo > t; rm t", ["changed    out/x", "transient  t"]),
        ("mv out/x y; rmdir out", ["added      y", "removed    out/x", "folders    -out"]),
    ],
)
def test_the_summary_gives_the_net_effect(site, script, lines):
    site.host("mkdir out; echo x > out/x")
    assert [line.strip() for line in site.agent(script).stderr.splitlines()[1:-1]] == lines


def test_readers_and_mappings_keep_up_with_the_maker_of_a_new_file(site):
    code = """
import mmap, os
maker = os.open("f", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
os.write(maker, b"one")
reader = os.open("f", os.O_RDONLY)
mapping = mmap.mmap(reader, 3, prot=mmap.PROT_READ)
assert os.pread(reader, 99, 0) == mapping[:] == b"one"
os.write(maker, b" two")
os.pwrite(maker, b"ONE", 0)
assert (os.pread(reader, 99, 0), mapping[:]) == (b"ONE two", b"ONE")
os.close(maker)
with open("f", "r+b") as later:
    assert later.read() == b"ONE two"
    later.write(b" three")
assert os.pread(reader, 99, 0) == b"ONE two three"
"""
    site.agent(python(code))
    assert (site.workspace / "f").read_bytes() == b"ONE two three"
    site.admit()
