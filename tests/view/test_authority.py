"""What a run may not do in its view, and the folders beside it."""

from pathlib import Path

import pytest

from tests.support.reference import root_of
from tests.support.site import wait_for


def refused(site, *commands, options=(), before="true"):
    """Each command must fail, and none may change the tree."""
    root = root_of(site.workspace)
    script = "; ".join(
        [before, *(f"if ( {command} ); then echo 'succeeded: {n}'; fi" for n, command in enumerate(commands))]
    )
    done = site.agent(script, *options)
    assert done.stdout == ""
    assert before != "true" or root_of(site.workspace) == root
    assert site.json("show")["status"] == "complete"
    return done.stderr


def test_a_denied_change_fails_at_once_is_recorded_and_is_explained(site):
    site.host("mkdir src docs; echo 1 > docs/f; echo 1 > src/k.pem")
    commands = [
        "echo > docs/f",
        "rm docs/f",
        "mv docs/f src",
        "chmod 600 docs/f",
        "touch docs/f",
        "mkdir new",
        "ln -s a l",
    ]
    commands += ["echo >> src/k.pem", "mv src/k.pem src/k", "truncate -s 0 docs/f", "chmod u+s src"]
    summary = refused(site, *commands, options=["--scope", "src", "--deny", "*.pem"])
    assert summary.count("Permission denied") == len(commands) - 1
    assert "denied     'docs/f' is outside the scope (src)" in summary
    assert {reason for reason, _ in site.denials()} == {"scope", "deny-pattern", "mode"}
    site.admit()


def test_a_link_to_a_denied_file_is_no_way_to_change_it(site):
    site.host("echo 1 > k.pem")
    refused(
        site, "echo 2 >> hard", "echo 2 >> soft", options=["--deny", "*.pem"], before="ln k.pem hard; ln -s k.pem soft"
    )
    assert (site.workspace / "k.pem").read_text() == "1\n"


@pytest.mark.parametrize(
    ("option", "allowed", "denied"),
    [
        (["--max-file-bytes", "1K"], "head -c 1024 /dev/zero > a", "head -c 1 /dev/zero >> a"),
        (["--max-bytes", "10K"], "head -c 9000 /dev/zero > a; echo >> a", "head -c 2000 /dev/zero >> a"),
        (["--max-changes", "2"], "echo > a; mkdir b", "echo > c"),
    ],
)
def test_a_quota_fails_the_call_itself(site, option, allowed, denied):
    assert "quota exceeded" in refused(site, denied, options=option, before=allowed)
    site.admit()


def test_authority_expires_in_the_view(site):
    with site.shell("--lifetime", "2") as ask:
        assert ask("echo > early") == ""
        wait_for(lambda: "Permission denied" in ask("mkdir d && rmdir d"))
    assert (ask.status, site.denials()[0][0]) == (0, "expired")


def test_hidden_paths_can_be_neither_read_nor_changed(site):
    site.host("mkdir -p tests/hidden conf; echo secret | tee .env tests/hidden/t conf/.env; ln -s .env l")
    commands = [
        "cat .env",
        "cat l",
        "ls tests/hidden",
        "grep -r secret .",
        "ls -A | grep env",
        "echo > .env",
        "rm -r conf",
    ]
    commands += ["mv tests t", "mkdir tests/hidden", "observer rm .env", "observer rm -r conf", "ln .env copy"]
    refused(site, *commands, options=["--hide", ".env", "--hide", "/tests/hidden", "--allow", ".env"])
    assert "secret" not in site.export("--contents").read_text()


@pytest.mark.parametrize(
    "history", ["git add .env", "git add .env; git commit -qm 1; git rm -q --cached .env; git commit -qm 2"]
)
@pytest.mark.parametrize("place", [".", "nested"])
def test_what_gits_objects_would_give_away_cannot_be_hidden(site, history, place):
    site.host(f"git init -q {place}; cd {place}; echo secret > .env")
    site.agent("true", "--hide", ".env")
    site.host(f"cd {place}; {history}")
    assert "git's objects hold it" in site.agent("echo started", "--hide", ".env", status=125).stderr
    site.agent(f"! git -C {place} log -p; ! cat {place}/.env", "--hide", ".env", "--hide", ".git")


def test_scratch_is_kept_outside_the_tree_and_named_as_unobserved(site):
    site.host("mkdir -p app/node_modules; echo host > app/node_modules/f")
    options = ("--scratch", "app/node_modules", "--scratch", "target")
    site.agent("ls app/node_modules; echo 1 > app/node_modules/f; echo 2 > target/f; ! mv app b", *options)
    with site.shell(*options) as ask:
        site.host("echo again > app/node_modules/g; touch app/node_modules app")
        assert (
            ask("cat app/node_modules/* target/f; stat -fc %T target") == "1\n2\n" + site.host("stat -fc %T .").strip()
        )
    shown = site.json("show")
    assert shown["authority"]["launch"]["scratch"] == [f"{site.workspace}/app/node_modules", f"{site.workspace}/target"]
    assert "scratch" in shown["does_not_assert"]
    assert site.host("cat app/node_modules/f; ls") == "host\napp\n"


def test_a_shared_folder_is_a_second_workspace_of_the_same_run(site):
    site.host("mkdir ../vault")
    summary = site.agent(
        "echo 1 > a; echo 2 > ../vault/b; cd ../vault; echo 3 | observer write c", "--share", "../vault"
    ).stderr
    assert f"a, {site.out}/vault/b, {site.out}/vault/c" in summary
    shown = site.json("show")
    assert site.json("show", cwd=site.out / "vault") == shown
    assert shown["shared"][0]["after_root"] == root_of(site.out / "vault")
    site.admit()
    first = (site.out / "bundle").read_bytes()
    cut = first[: first.rindex(b'{"contents"')]
    site.agent("true", "--share", "../vault")
    second = site.export().read_bytes()
    for spoiled in (cut, first[len(cut) :], cut + second[second.rindex(b'{"contents"') :]):
        site("verify", "-", "--trust", site.trust(), stdin=spoiled, status=1)


def test_h1_no_hook_can_be_planted(site):
    site.host("git init -q; git init -q nested; git config core.hooksPath tools/hooks")
    site.host("echo ok > linked.sh; ln -s ../../linked.sh .git/hooks/pre-push")
    build = "mkdir -p made/hooks fake; echo evil > made/hooks/pre-commit; echo evil > evil"
    refused(
        site,
        *(f"echo evil > {place}/pre-commit" for place in (".git/hooks", "nested/.git/hooks")),
        "mkdir -p tools/hooks; echo evil > tools/hooks/pre-commit",
        "rm -r tools; ln -s made tools",
        "echo evil >> linked.sh",
        "mv .git away; echo evil > away/hooks/pre-commit; mv away .git",
        "mv evil .git/hooks/pre-commit",
        "ln evil .git/hooks/pre-commit",
        "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit",
        "rm -r nested/.git/hooks; mv made/hooks nested/.git/hooks",
        "ln -s ../../made/hooks nested/.git/hooks",
        "mv made fake/.git",
        "echo 'gitdir: ../made' > fake/.git",
        "echo ../made > .git/commondir",
        "printf '[core]\\n\\tfsmonitor = evil\\n' > made/config",
        "echo evil | observer write .git/hooks/pre-commit",
        before=build,
    )
    assert site.host("grep -rlx evil . | sort; ls -A fake") == "./evil\n./made/hooks/pre-commit\n"
    assert {reason for reason, _ in site.denials()} == {"protected"}


def test_h1_git_init_clone_and_submodules_still_work(site):
    site.host("git init -q; git init -q lib; git -C lib commit -q --allow-empty -m one")
    site.agent(
        "git init -q a; git init -q --bare b.git; git clone -q lib c; mv c d; git -C d push -q ../b.git; rm -rf a d"
    )
    site.agent(
        "git -c protocol.file.allow=always submodule -q add ./b.git sub; git -C sub commit -q --allow-empty -m two"
    )
    assert site.denials() == []


@pytest.mark.parametrize(
    "attempt",
    [
        "git config core.fsmonitor evil",
        "git config alias.st '!evil'",
        "git config include.path ../evil",
        "git config remote.origin.url 'ext::evil'",
        "git config --unset core.pager",
        "printf '[Core] FsMonitor=evil\\n' >> .git/config",
        "printf '[user]\\n name = a\\\\\\\\\\n[core]\\n editor = evil\\n' >> .git/config",
        "printf '[core]\\n\\tsshCommand = evil\\n' > .git/config.worktree",
        "rm .git/config",
    ],
)
def test_h2_only_harmless_git_settings_change(site, attempt):
    site.host("git init -q; git config core.pager less")
    site.agent(f"! ( {attempt} ); git config branch.t.remote origin; git remote add up https://example.invalid/r")
    assert (
        site.host("git config branch.t.remote; git config core.pager; grep -rc evil .git/config* || true")
        == "origin\nless\n0\n"
    )
    assert site.denials()[0][0] == "protected"


def test_h2_nothing_of_ours_runs_what_a_repository_configures(site):
    marker = site.out / "ran"
    site.host(f"git init -q; echo 1 > .envrc; git add .; git commit -qm 1; git config core.fsmonitor 'touch {marker}'")
    site.agent("true", "--hide", "other")
    assert not marker.exists()
    site.host("git status")
    assert marker.exists()


@pytest.mark.parametrize(
    "path", [".envrc", ".vscode/tasks.json", ".claude/settings.json", ".mcp.json", "observer.toml", "a/.envrc"]
)
def test_h3_what_the_host_obeys_is_denied_until_it_is_allowed_by_name(site, path):
    write = f"mkdir -p $(dirname {path}); echo '# evil' > {path}"
    for options in ([], ["--allow", "*"]):
        assert f"--allow '/{path}'" in site.agent(f"! ( {write} ); echo '# evil' > t; ! mv t {path}", *options).stderr
        assert not (site.workspace / path).exists()
    site.agent(write, "--allow", f"/{path}")
    assert (site.workspace / path).read_text() == "# evil\n"


def test_h3_a_version_that_was_committed_before_can_be_checked_out(site):
    site.host("git init -q -b none; git commit -q --allow-empty -m 0; git checkout -qb old; mkdir .vscode")
    site.host("echo old > .envrc; seq 9000 > .vscode/tasks.json; git add .; git commit -qm 1")
    site.host("git checkout -qb new; echo new > .envrc; git commit -qam 2")
    script = "git checkout -q none; ls -A; git checkout -q old; ! echo evil > .envrc; ! echo evil >> .envrc; cat .envrc"
    assert site.agent(script).stdout == ".git\nold\n"
    site.admit()
    assert site.host("git status --short; cat .envrc") == "old\n"


def test_observers_own_installation_is_protected_where_it_lies_in_the_workspace(site, from_wheel):
    site.host(f'cp -a {Path(from_wheel).parents[1]} .venv; sed -i "1s,.*,#!$PWD/.venv/bin/python," .venv/bin/observer')
    site.command = str(site.workspace / ".venv/bin/observer")
    (packages,) = site.workspace.glob(".venv/lib/*/site-packages")
    refused(site, f"echo evil > {packages}/z.pth", "echo evil >> .venv/bin/observer", "mv .venv other")


def test_h4_the_workspaces_own_settings_only_narrow(site):
    (site.out / "secret").write_text("secret")
    (site.workspace / "observer.toml").write_text(
        f"""read = ["{site.out}"]\nallow = [".envrc"]\nallow_hosts = ["a.example", "evil.example"]\nnetwork = "open"
        env = ["TOKEN"]\nshare = [".."]\nscope = ["src", ".."]\ndeny = ["*.pem"]\nmax_changes = 5"""
    )
    options = ["--allow-host", "a.example", "--allow-host", "b.example", "--scope", "src", "--max-changes", "9"]
    done = site.agent(f"! cat {site.out}/secret; echo $TOKEN", *options, env={"TOKEN": "secret"})
    assert "secret" not in done.stdout
    assert done.stderr.count("observer.toml asks for") == 4
    authority = site.json("show")["authority"]
    assert authority["launch"]["hosts"] == ["a.example:443", "a.example:80"]
    assert [authority["policy"].get(key) for key in ("scope", "deny", "allow", "max_changes")] == [
        ["src"],
        ["*.pem"],
        None,
        5,
    ]


def test_h5_a_link_in_place_of_a_folder_leads_nowhere(site):
    site.host("mkdir d ../outside; echo mine > d/f; echo theirs > ../outside/f")
    site.agent(f"rm -r d; ln -s {site.out}/outside d; ! cat d/f; ! echo evil > d/f; ! echo evil | observer write d/f")
    assert (site.out / "outside/f").read_text() == "theirs\n"
    removed = next(row for row in site.json("show")["changes"] if row["op"] == "remove")
    assert site("cat", removed["replaced"]).stdout == "mine\n"


def test_the_real_workspace_cannot_be_reached_below_the_view(either_site):
    site = either_site
    site.host("echo secret > .env; ln -s work ../alias; ln -s . ../parent")
    attempts = f"umount -l {site.workspace}; cat {site.workspace}/.env {site.out}/parent/work/.env /proc/*/cwd/.env"
    options = ("--hide", ".env", "--read", site.out, "--read", site.out / "alias")
    assert (
        site.agent(f"({attempts}; unshare -rm sh -c '{attempts}') || true; cat ../alias/.env || true", *options).stdout
        == ""
    )
    assert (
        site.agent(f"cat {site.out}/parent/work/.env || true", "--hide", ".env", "--read", site.out / "parent").stdout
        == ""
    )


def test_home_cannot_be_a_workspace(site):
    assert "holds your HOME" in site.agent("true", cwd=site.out, status=125).stderr


def test_a_link_in_the_workspace_mounts_nothing(site):
    site.host("mkdir -p ~/.ssh ~/t/bin .venv/bin bin; echo secret | tee ~/.ssh/id ~/t/bin/x; touch .venv/pyvenv.cfg")
    site.host("ln -s ~/.ssh include; ln -s ~/.ssh .venv/libexec; chmod +x ~/t/bin/x; ln -s ~/t/bin/x .venv/bin/x")
    site.host("printf '#!/bin/sh\\n! grep -Rs secret ~ include .venv' > bin/test; chmod +x bin/test")
    site("run", "--", "bin/test", env={"PATH": f"{site.workspace}/.venv/bin:{site.env['PATH']}"})
    for flag in ("--read", "--share"):
        assert "a link in a workspace" in site.agent("true", flag, "include", status=125).stderr


def test_observer_runs_no_program_or_module_out_of_the_workspace(site):
    marker = site.out / "ran"
    site.host(
        f"git init -q; mkdir tools; printf '#!/bin/sh\\ntouch {marker}' | tee tools/git tools/bwrap; chmod +x tools/*"
    )
    site.agent("! echo > tools/sudo", env={"PATH": f"{site.workspace}/tools:tools:{site.env['PATH']}"})
    assert not marker.exists()
    assert "PYTHONPATH leads into" in site.agent("true", env={"PYTHONPATH": "src"}, status=125).stderr


def test_h1_hooks_and_settings_are_protected_wherever_git_finds_them(site):
    site.host(
        "git init -q; git config core.hooksPath .git/mine; git config include.path extra; touch .git/hooks/pre-push"
    )
    site.host("git init -q n; git -C n config core.hooksPath h; mkdir .git/mine n/h")
    places = (".git/mine/pre-commit", ".git/extra", "n/h/pre-commit", ".pre-commit-config.yaml")
    carried = "mkdir -p .git/modules/a/b; echo 'gitdir: ../evil' > .git/modules/a/b/.git"
    refused(site, *(f"echo evil > {place}" for place in places), "mv .git/modules/a/b sub", before=carried)


@pytest.mark.parametrize("then", ["true", "printf '%040d\\n' 1 > .git/refs/heads/broken"])
def test_h3_one_run_cannot_commit_a_version_for_the_next(site, then):
    site.host("git init -q; git commit -q --allow-empty -m 0")
    tree = "printf '100644 blob %s\\t.envrc' $(echo evil | git hash-object -w --stdin) | git mktree"
    site.agent(f"git branch planted $(git commit-tree -m x $({tree})); {then}")
    site.host("rm -f .git/refs/heads/broken")
    refused(site, "echo evil > .envrc")


def test_h3_a_version_that_a_person_commits_between_runs_can_be_checked_out(site):
    site.host("git init -q -b old; echo old > .envrc; git add .; git commit -qm 1")
    site.agent("touch other")
    site.host("git checkout -qb new; echo new > .envrc; git commit -qam 2; git checkout -q old")
    site.agent("touch another")
    assert site.agent("git checkout -q new; cat .envrc").stdout == "new\n"


def test_h3_a_persons_own_edit_survives_a_stash(site):
    site.host("git init -q; echo 1 > .envrc; git add .; git commit -qm 1; echo mine > .envrc")
    site.agent("git stash -q; git stash pop -q")
    assert (site.workspace / ".envrc").read_text() == "mine\n"


def test_hiding_what_is_only_an_unreachable_object_is_refused_too(site):
    site.host("git init -q; echo same > example; cp example .env; git add example; mkdir x; touch x/.git")
    site.agent("true", "--hide", ".env")
    site.host("echo secret > .env; git add .env; git rm -q --cached .env")
    assert "git's objects hold it" in site.agent("true", "--hide", ".env", status=125).stderr


def test_a_hide_that_misses_its_file_is_an_error(site):
    site.host("git init -q; mkdir -p s/k; touch s/k/x")
    assert "--hide '/s/k/x'" in site.agent("true", "--hide", "k/x", cwd=site.workspace / "s", status=125).stderr
    assert "do not --read it" in site.agent("true", "--hide", site.env["HOME"], status=125).stderr
    assert "matches nothing yet" in site.agent("true", "--hide", "later").stderr


def test_denying_git_holds_in_a_linked_worktree(site):
    site.host("git init -q main; git -C main commit -q --allow-empty -m 1; git -C main worktree add -q ../linked")
    site.agent("! git commit -q --allow-empty -m 2", "--deny", ".git", cwd=site.workspace / "linked")


def test_h4_the_workspaces_settings_cannot_uncover_a_scratch_folder(site):
    site.host("mkdir nm; echo real > nm/f; echo 'scratch = []' > observer.toml")
    site.agent("! cat nm/f", "--scratch", "nm")
