"""Profiles, toolchains and settings: what of the user's HOME a run gets, and what goes back."""

import json
import os
from pathlib import Path

import pytest

from isolation.profiles import shipped_profiles
from tests.support.site import kill, wait_for


def plant(site, files):
    home = Path(site.env["HOME"])
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
        if text.startswith("#!"):
            (home / path).chmod(0o755)
    return home


def test_a_profile_is_chosen_by_the_commands_name(site):
    home = plant(site, {".local/bin/claude": '#!/bin/sh\necho "$ANTHROPIC_API_KEY,$OPENAI_API_KEY"'})
    keys = {"ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "other", "PATH": f"{home}/.local/bin:{site.env['PATH']}"}
    assert site("run", "--", "claude", env=keys).stdout == "dummy,\n"
    launch = site.json("show")["authority"]["launch"]
    assert (launch["profile"], launch["variables"]) == ("claude", ["ANTHROPIC_API_KEY"])
    assert "api.anthropic.com:443" in launch["hosts"]
    assert site("run", "--profile", "none", "--", "claude", env=keys).stdout == ",\n"


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "aider", "opencode"])
def test_every_profile_starts_and_returns_no_settings(site, name):
    profile = shipped_profiles()[name]
    site.agent("true", "--profile", name)
    assert all(any(word in path for word in ("auth", "cred", "accounts", ".jsonl")) for path in profile.returns)
    assert os.listdir(Path(site.env["HOME"], ".cache/observer/homes")) == []


def test_s5_an_agent_can_lock_and_replace_its_settings_in_private(site):
    home = plant(site, {".claude.json": "host"})
    script = (
        "cd; cat .claude.json; mkdir .claude.lock; echo new > .claude.json.tmp.7; mv .claude.json.tmp.7 .claude.json"
    )
    assert site.agent(f"{script}; rmdir .claude.lock; cat .claude.json", "--profile", "claude").stdout == "hostnew\n"
    assert (home / ".claude.json").read_text() == "host"


def test_s6_a_refreshed_token_goes_back_soon_and_never_enters_the_journal(site):
    auth = plant(site, {".codex/auth.json": "token-one"}) / ".codex/auth.json"
    with site.shell("--profile", "codex") as ask:
        ask("printf token-two > ~/.codex/new; mv ~/.codex/new ~/.codex/auth.json")
        wait_for(lambda: auth.read_text() == "token-two")
        ask("printf token-three > ~/.codex/auth.json")
    assert site.agent("cat ~/.codex/auth.json", "--profile", "codex").stdout == auth.read_text() == "token-three"
    assert auth.stat().st_mode & 0o777 == 0o600
    assert not [path for path in site.home.rglob("*") if path.is_file() and b"token-t" in path.read_bytes()]
    shown = site.json("show")
    assert ".codex/auth.json" in shown["authority"]["launch"]["returns"]
    assert "returned-state" in shown["does_not_assert"]


def test_what_the_host_wrote_meanwhile_is_kept(site):
    home = plant(site, {".codex/auth.json": "old", ".codex/history.jsonl": "1\n"})
    with site.shell("--profile", "codex") as ask:
        plant(site, {".codex/auth.json": "the host's", ".codex/history.jsonl": "1\nhost\n"})
        ask(
            "cd ~/.codex; echo run > auth.json; echo run >> history.jsonl; "
            "mkdir -p sessions/1/2; echo s > sessions/1/2/s.jsonl"
        )
    assert (
        site.host(f"cd {home}/.codex; cat history.jsonl sessions/1/2/s.jsonl auth.json")
        == "1\nhost\nrun\ns\nthe host's"
    )
    assert "the host's was kept" in ask.summary


def test_h6_settings_and_caches_on_the_host_are_unchanged(site):
    files = {
        ".claude/settings.json": "{}",
        ".claude.json": "{}",
        ".npm/_cacache/p": "good",
        "private/.credentials.json": "other",
    }
    home = plant(site, files)
    script = f"""cd; echo evil | tee .claude/settings.json .claude.json .claude/CLAUDE.md .bashrc
        mkdir -p .npm/_cacache; echo evil > .npm/_cacache/p
        ln -s {home}/private/.credentials.json .claude/.credentials.json
        rm -r .claude/projects; ln -s {home}/private .claude/projects; mkdir -p closed/in; chmod 0 closed"""
    site.agent(script, "--profile", "claude")
    assert {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()} == files


def test_s7_tools_under_home_run_and_secrets_stay_out_of_sight(site):
    def tool(name):
        return f"#!/bin/sh\necho {name}"

    secrets = (
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".cargo/credentials.toml",
        ".npmrc",
        ".local/share/keyrings/k",
        ".netrc",
    )
    home = plant(
        site,
        {
            ".pyenv/shims/py": '#!/bin/sh\nexec "$HOME/.pyenv/versions/3/bin/py"',
            ".pyenv/versions/3/bin/py": tool("pyenv"),
            ".nvm/versions/node/v1/bin/nd": tool("nvm"),
            ".cargo/bin/cg": tool("cargo"),
            ".local/share/mise/installs/t/1/bin/ms": tool("mise"),
            "apps/tool/bin/linked": '#!/bin/sh\ncat "$HOME/apps/tool/lib/data"',
            "apps/tool/lib/data": "link\n",
            ".local/bin/placeholder": "",
            ".gitconfig": '[user]\nname = "A \\"B\\""\nemail = a@example.invalid\n[http]\nextraHeader = secret',
            **dict.fromkeys(secrets, "secret"),
        },
    )
    (home / ".local/bin/linked").symlink_to("../../apps/tool/bin/linked")
    (home / ".local/bin/key").symlink_to(home / ".ssh/id_ed25519")
    folders = (
        ".pyenv/shims",
        ".nvm/versions/node/v1/bin",
        ".cargo/bin",
        ".local/share/mise/installs/t/1/bin",
        ".local/bin",
        "",
    )
    env = {
        "PATH": ":".join([*(f"{home}/{folder}" for folder in folders), site.env["PATH"]]),
        "AWS_SECRET_ACCESS_KEY": "secret",
    }
    script = "py; nd; cg; ms; linked; git config user.name; git config user.email"
    script += "; npm cache verify >/dev/null; mkdir -p ~/.cache/uv"
    script += "; ! grep -Rs secret ~; ! env | grep secret; ! touch ~/.cargo/bin/new"
    assert site.agent(script, env=env).stdout.split("\n") == [
        *["pyenv", "nvm", "cargo", "mise", "link"],
        'A "B"',
        "a@example.invalid",
        "",
    ]


def test_the_users_configuration_applies_to_all_workspaces_or_to_one(site):
    configuration = f"""\ufeffdeny = ["a"]\r
        [workspaces."{site.workspace}"]\r\ndeny = ["b"]\r\n[workspaces."/elsewhere"]\r\ndeny = ["c"]\r
        [profiles.sh]\r\nset = {{ MINE = "yes" }}\r\n"""
    plant(site, {".config/observer/config.toml": configuration})
    assert site.agent("echo $MINE", "--deny", "d").stdout == "yes\n"
    assert site.json("show")["authority"]["policy"]["deny"] == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("allow-host = []", ["`allow-host`", "Did you mean `allow_hosts`?"]),
        ("deny = '*.pem'", ["$.deny", "Write a list"]),
        ("max_bytes = -1", ["$.max_bytes", ">= 0"]),
        ("hide = ['!x']", ["`hide`", "can match no path"]),
        ('read = ["~\\u0000"]', ["`read`", "NUL"]),
        ("deny = [", ["Invalid"]),
        ("[profiles.x]", ["`profiles`", "Remove it"]),
    ],
)
def test_a_fault_in_the_settings_names_file_key_and_fix(site, text, parts):
    (site.workspace / "observer.toml").write_text(text)
    message = site.agent("true", status=125).stderr
    assert [part for part in (f"{site.workspace}/observer.toml", *parts) if part not in message] == []


def test_a_dry_run_prints_the_plan_and_starts_nothing(site):
    options = ("--dry-run", "--profile", "codex", "--scratch", "target", "--hide", ".env", "--read", site.out / "home")
    printed = site.agent("touch started", *options).stdout
    for part in (
        f"{site.workspace} (recorded)",
        "target (not observed",
        "~/.codex/auth.json",
        "api.openai.com:443",
        ".env",
    ):
        assert part in printed
    assert json.loads(site.agent("true", "--json", *options).stdout)["hidden"] == [".env"]
    assert os.listdir(site.workspace) == os.listdir(site.env["HOME"]) == []
    assert not site.home.exists()


def test_what_a_killed_launcher_left_is_removed_by_the_next(site):
    homes = plant(site, {".codex/auth.json": "token"}) / ".cache/observer/homes"
    with site.held_run(options=["--profile", "codex"]) as killed, site.held_run(options=["--profile", "codex"]):
        kill(killed.pid)
        for folder in homes.iterdir():
            os.utime(folder, (0, 0))
        site.agent("true", "--profile", "codex")
        assert len(os.listdir(homes)) == 1
