import json
import os
import pty
from hashlib import sha256

import pytest

from tests.support.reference import root_of
from tests.support.system import FIRST, SECOND

REPOSITORY = "git init -qb main; seq 9 > f; echo build > .gitignore; git add .; git commit -qm one"


def undo(site, *arguments, status=0):
    return site("undo", "--yes", *arguments, status=status)


def test_u1_without_git_and_on_ignored_files(either_site):
    site = either_site
    site.host(
        "echo 1 > edited; echo 2 > deleted; ln -s edited link; mkdir -p build ro; echo 3 > build/o; echo 4 > ro/f"
    )
    site.host("echo build > .gitignore; mkfifo pipe; head -c 3000000 /dev/urandom > large; chmod 555 ro")
    before = root_of(site.workspace)
    site.agent(
        "echo 5 >> edited; rm deleted pipe; echo 6 > made; ln -sfn made link; rm -r build; echo 7 >> large;"
        "chmod 755 ro; echo 8 > ro/f; echo 9 > ro/g; chmod 500 ro; mkdir -p shut/in; touch shut/in/f;"
        "chmod 555 shut/in shut"
    )
    agent = site.json("show")
    undo(site)
    shown = site.json("show")
    assert (root_of(site.workspace), shown["name"], shown["counts"]["attempted"]) == (before, "undo", 1)
    (first, last), *_ = shown["changes"][0]["reverses"]
    assert agent["changes"][0]["record"] <= first <= last <= agent["changes"][-1]["record"]


def test_u2_a_persons_later_edit_is_a_conflict_and_a_forced_undo_can_be_undone(site):
    site.agent("echo agent > f; echo agent > other")
    interval = site.json("show")["id"]
    site.host("echo person >> f; echo person > g")
    theirs = root_of(site.workspace)
    refusal = undo(site, status=1)
    assert "conflict  f was changed by somebody else" in refusal.stdout and "--force" in refusal.stderr
    assert (root_of(site.workspace), len(site.json("log"))) == (theirs, 1)
    undo(site, "--force")
    assert os.listdir(site.workspace) == ["g"]
    undo(site)
    assert root_of(site.workspace) == theirs
    undo(site, interval, "--skip")
    assert site.host("ls; cat f") == "f\ng\nagent\nperson\n"


def test_u3_hidden_and_scratch_paths_are_untouched(site):
    site.host("echo secret > .env; mkdir cache; echo host > cache/f")
    before = root_of(site.workspace)
    site.agent("echo 1 > f; echo agent > cache/f", "--hide", ".env", "--scratch", "cache")
    site("broker", "stop")
    undo(site)
    assert root_of(site.workspace) == before
    assert site.agent("cat cache/f", "--scratch", "cache").stdout == "agent\n"


def test_u4_with_a_stored_content_missing_nothing_changes(site):
    (site.workspace / "large").write_bytes(data := os.urandom(400_000))
    site.agent("rm large; echo 1 > f")
    next(site.home.rglob(f"{sha256(data).hexdigest()}*")).unlink()
    assert "the earlier bytes of large are not stored" in undo(site, "--force", status=1).stderr
    assert os.listdir(site.workspace) == ["f"]
    undo(site, "f")
    assert os.listdir(site.workspace) == []


def test_h5_a_link_in_place_of_a_folder_is_not_followed(site):
    (outside := site.out / "outside").mkdir()
    os.mkfifo(outside / "f")
    site.host("mkdir d; echo mine > d/f")
    site.agent(f"rm -r d; ln -s {outside} d; ! echo x | observer write d/f")
    assert "-mine" in site("diff").stdout
    assert "is a link now" in undo(site, "d/f", status=1).stdout
    undo(site)
    assert (site.host("cat d/f"), os.listdir(outside), (outside / "f").is_fifo()) == ("mine\n", ["f"], True)


def test_it_asks_first_and_a_dry_run_changes_nothing(site):
    site.agent("echo 1 > f")
    assert "remove    f" in site("undo", "--dry-run").stdout
    assert "--yes" in site("undo", status=2).stderr
    site.host("echo 2 >> f")
    for typed, status, left in ((b"\n", 1, ["f"]), (b"f\nn\n", 1, ["f"]), (b"f\ny\n", 0, [])):
        outer, inner = pty.openpty()
        os.write(outer, typed)
        process = site.start("undo", stdin=inner)
        assert (process.communicate() and process.returncode, os.listdir(site.workspace)) == (status, left)
        os.close(outer), os.close(inner)


def test_an_edit_between_the_plan_and_the_answer_stops_it(site):
    site.agent("echo 1 > f; echo 1 > g")
    outer, inner = pty.openpty()
    process = site.start("undo", stdin=inner)
    assert process.stderr.read(10) == b"Undo this?"
    site.host("echo person >> g")
    os.write(outer, b"y\n")
    assert (b"has changed since" in process.communicate()[1], process.returncode) == (True, 1)
    assert site.host("cat f g") == "1\n1\nperson\n"


def test_a_merge_keeps_a_persons_lines_also_from_between_the_agents_changes(site):
    site.host("seq 12 > f")
    with site.shell() as ask:
        ask("sed -i s/^2$/agent/ f; sync f")
        site.host("sed -i s/^5$/between/ f; observer show >/dev/null")
        ask("sed -i s/^8$/agent/ f; chmod +x f")
    site.host("sed -i s/^11$/later/ f")
    assert "somebody else changed it in between" in site("diff").stdout
    undo(site, "--merge")
    assert site.host("xargs < f; stat -c %a f") == "1 2 3 4 between 6 7 8 9 10 later 12\n644\n"


def test_lines_that_both_have_changed_are_not_merged(site):
    site.host("seq 3 > f")
    site.agent("sed -i s/2/agent/ f")
    site.host("sed -i s/agent/person/ f")
    assert "cannot be merged" in undo(site, "--merge", status=1).stderr


def test_an_agent_some_paths_or_all_after_a_record(site):
    for name, script in (("one", "echo 1 > a"), ("two", "mkdir d; echo 2 > d/b; echo 2 > c"), ("one", "echo 3 >> a")):
        site.agent(script, "--name", name)
    second = site.json("log")[1]["id"]
    undo(site, "--agent", "one")
    assert site.host("ls") == "c\nd\n"
    undo(site, second, "d")
    assert site.host("ls") == "c\n"
    undo(site, "--after", "0")
    assert site.host("ls; cat a") == "a\n1\n"
    assert "only one of them" in undo(site, second, "--after", "0", status=2).stderr
    assert "no interval by" in undo(site, "--agent", "three", status=1).stderr


def test_a_folder_with_somebody_elses_file_stays_and_moved_files_go_back(site):
    site.host("mkdir d; echo never-stored > d/f")
    site.agent("mv d e")
    site.host("echo person > e/g")
    assert "keep      e/" in undo(site).stdout
    assert site.host("grep -r . | sort") == "d/f:never-stored\ne/g:person\n"


def test_the_blast_radius_names_who_read_or_built_on_it(site):
    site.agent("echo 1 > read; echo 1 > built; echo 1 > alone", "--name", "first")
    interval = site.json("show")["id"]
    site.agent("cp read copy", "--name", "reader")
    site.agent("echo 2 >> built", "--name", "builder")
    (plan,) = json.loads(site("undo", interval, "-n", "--json", "--skip").stdout)["plans"]
    radius = {each["agent"]: (each["read"], each["changed"]) for each in plan["dependents"]}
    assert radius == {"reader": (["read"], []), "builder": ([], ["built"])}


def test_its_own_policy_denies_it_whole_and_that_is_recorded(site):
    site.agent("echo 1 > a; echo 1 > b.key")
    assert "deny pattern" in undo(site, "--deny", "*.key", status=1).stderr
    assert (sorted(os.listdir(site.workspace)), site.json("show")["counts"]["denied"]) == (["a", "b.key"], 1)


def test_a_run_that_is_still_going_is_not_undone(site):
    with site.held_run("echo 1 | observer write f"):
        assert "still open" in undo(site, status=1).stderr


def test_more_bytes_than_one_stage_holds(either_site):
    either_site.host("for n in $(seq 100); do head -c 250000 /dev/urandom > $n; done")
    before = root_of(either_site.workspace)
    either_site.agent("rm *")
    undo(either_site)
    assert root_of(either_site.workspace) == before


def test_another_user_cannot_undo_or_read_it(system):
    first, second = system.site(FIRST), system.site(SECOND)
    first.agent("echo 1 > f")
    interval = first.json("show")["id"]
    for command in (["undo", "-y", interval], ["diff", interval], ["checkout", "copy", interval]):
        assert "no interval" in second(*command, status=2).stderr
    assert "OBSERVER_HOME" in system.site(0)("undo", "-y", interval, status=1).stderr


class TestGit:
    @pytest.fixture(autouse=True)
    def committed(self, site):
        site.host(REPOSITORY)
        self.start = site.host("git rev-parse HEAD")[:12]
        site.agent("echo agent >> f; echo new > g; git add .; git commit -qm two; git branch side")
        self.made = site.host("git rev-parse HEAD")[:12]

    def test_the_agents_commits_go_though_the_index_was_refreshed(self, site):
        site.host("touch f; git status -s")
        said = undo(site).stdout
        assert f"main goes back from {self.made} to {self.start}" in said and "side goes" in said
        assert site.host("git fsck --strict 2>&1; git status -s; git log --format=%s; git branch") == "one\n* main\n"
        undo(site)
        assert site.host("git fsck --strict 2>&1; git status -s; git log --format=%s") == "two\none\n"

    @pytest.mark.parametrize(
        "later",
        ["git branch mine", "git commit -q --allow-empty -m mine", "git gc -q", "git rm -q --cached .gitignore"],
    )
    def test_they_stay_once_somebody_else_has_used_the_repository(self, site, later):
        site.host(later)
        theirs = root_of(site.workspace / ".git")
        assert f"the commits on main up to {self.made} stay" in undo(site, "--force").stdout
        assert (root_of(site.workspace / ".git"), site.host("wc -l < f; ls")) == (theirs, "9\nf\n")

    def test_a_part_of_git_is_never_undone_alone(self, site):
        undo(site, ".git/objects", "g")
        assert site.host("git fsck --strict 2>&1; git status -s") == " D g\n"

    def test_a_linked_worktrees_commit_goes_from_the_common_folder(self, site):
        site.host("git worktree add -q ../linked")
        site.workspace = site.out / "linked"
        site.agent("echo more >> f; git commit -qam three")
        assert "linked goes back" in undo(site).stdout
        assert site.host("git fsck --strict 2>&1; git status -s; git log --format=%s") == "two\none\n"


def test_skip_gets_past_a_moved_file_that_a_person_has_changed(site):
    site.host("echo theirs > a")
    site.agent("mv a b; echo agent > other")
    site.host("echo more >> b")
    assert "--skip undoes the rest" in undo(site, "--force", status=1).stderr
    undo(site, "--skip")
    assert {path.name: path.read_text() for path in site.workspace.iterdir()} == {"b": "theirs\nmore\n"}


def test_the_plan_knows_a_packed_branch(site):
    commit = "git -c user.name=Test -c user.email=test@example.invalid commit -q --allow-empty -m"
    site.host(f"git init -q -b main; {commit} first; git pack-refs --all")
    site.agent(f"{commit} second")
    assert "main goes back from" in site("undo", "--dry-run").stdout
