"""log, show, diff, blame, checkout and completion."""

import json
import os
import pty
import subprocess
from argparse import ArgumentTypeError
from contextlib import suppress

import pytest

from observer.cli import times
from tests.support.reference import root_of


def on_a_terminal(site, *arguments, env=None):
    outer, inner = pty.openpty()
    process = site.start(*arguments, stdout=inner, env={"TERM": "xterm", "PAGER": ""} | (env or {}))
    os.close(inner)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(outer, 65536):
            shown += chunk
    os.close(outer)
    assert (process.communicate()[1], process.returncode) == (b"", 0)
    return shown.decode()


def names(site, *arguments):
    return [summary["name"] for summary in json.loads(site("log", "--json", *arguments).stdout)]


def test_a_terminal_gets_colour_a_pager_and_relative_times_and_a_pipe_gets_none(site):
    site.agent("echo 1 > f")
    assert ("\x1b" in site("log").stdout + site("diff").stdout + site("show").stdout, "UTC" in site("log").stdout) == (
        False,
        True,
    )
    assert "\x1b[32m+1\x1b[m" in on_a_terminal(site, "diff")
    assert " ago" in on_a_terminal(site, "log")
    assert "\x1b" not in on_a_terminal(site, "show", env={"NO_COLOR": "1"})
    pager = {"PAGER": "sed s/^/paged:/"}
    assert on_a_terminal(site, "blame", "f", env=pager).startswith("paged:")
    assert "paged" not in on_a_terminal(site, "log", "--no-pager", env=pager)


def test_a_pager_that_an_agent_planted_is_not_run(site):
    site.agent("mkdir bin; printf '#!/bin/sh\necho planted' > bin/more; chmod +x bin/more")
    assert "planted" not in on_a_terminal(site, "log", env={"PAGER": "more", "PATH": f"{site.workspace}/bin"})


def test_f12_names_and_contents_reach_a_terminal_as_inert_text(site):
    site.agent(
        r"""n=$(printf 'a\033]0;x\007\n\377'); printf '\033[2J\233\r\n' > "$n"; cp "$n" f""", "--name", "\x1b[5m"
    )
    for command in (
        ["diff"],
        ["diff", "--steps"],
        ["show"],
        ["show", "--stat"],
        ["log", "--stat"],
        ["blame", "f"],
        ["undo", "-n"],
    ):
        shown = on_a_terminal(site, *command, env={"NO_COLOR": "1"}).replace("\r\n", "")
        assert shown and shown.replace("\t", "").isprintable(), command


def test_log_filters_by_agent_time_and_path(site):
    for name, script in (("one", "mkdir d; echo 1 > d/f"), ("two", "echo 2 > g"), ("one", "mv d e")):
        site.agent(script, "--name", name)
    assert names(site, "--agent", "one") == names(site, "d") == names(site, "--", "d/f") == ["one", "one"]
    assert (names(site, "g"), names(site, "e/f"), names(site, "-n", "1", "g", "e")) == (["two"], ["one"], ["one"])
    middle = site.json("log")[1]["opened"]
    assert (names(site, "--since", middle), names(site, "--until", middle)) == (["one", "two"], ["two", "one"])
    assert (len(names(site, "--since", "1 hour ago")), names(site, "--until", "yesterday")) == (3, [])


def test_log_pages_through_many_intervals(site, client):
    ids = [client.open(site.workspace).seal().id for _ in range(120)]
    assert [summary["id"] for summary in site.json("log")] == ids[::-1]


@pytest.mark.parametrize("text", ["2027-01-31", "2027/1/31", " 2027.01.31 00:00 ", "2027-01-31t00:00:00"])
def test_spellings_of_a_date(text):
    assert times.typed(text) == times.typed("2027-01-31T00:00")


@pytest.mark.parametrize("text", ["01/02/2027", "soon", "5 fortnights ago", ""])
def test_an_ambiguous_time_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="such as"):
        times.typed(text)


def test_follow_prints_records_as_they_are_made(site):
    site("trust")
    with site.start("log", "--follow", "--json") as following:
        try:
            with site.shell() as ask:
                for name in ("first", "second"):
                    ask(f"echo 1 > {name}")
                    assert json.loads(following.stdout.readline())["path"] == name
        finally:
            following.terminate()


def test_gits_own_files_and_ignored_output_are_folded_but_nothing_that_the_agent_ignores_itself(site):
    site.host("git init -q; printf 'build/\n*.log\n' > .gitignore; mkdir build; echo 1 > build/kept; git add -f .")
    site.agent(
        "echo 2 > build/kept; touch build/a build/b x.log; echo sly >> .gitignore; touch sly; git add build/kept || :"
    )
    for shown in (site("show").stdout, site("diff").stdout, site("diff", "--stat").stdout):
        assert all(part in shown for part in ("build/ (ignored): 2", "loose files (ignored): 1", ".git/ (git's own)"))
        assert ("build/kept" in shown, "sly" in shown, "build/a" in shown) == (True, True, False)
    assert "b/build/a" in site("diff", "--all").stdout and "b/build/a" in site("diff", "build").stdout


def test_steps_show_a_transient_version_with_its_program(site):
    site.host("echo honest > test")
    site.agent("echo rigged | tee test; cat test; echo honest > test")
    assert site("diff").stdout == ""
    (part,) = json.loads(site("diff", "--steps", "--json").stdout)
    first = part["files"][0]
    assert (first["step"]["peer"]["executable"], "+rigged" in first["patch"]) == ("/usr/bin/tee", True)
    assert "/usr/bin/tee" in site("diff", "--steps").stdout


def test_stat_counts_lines_as_git_does(site):
    site.host("git init -q; seq 50 > f; seq 9 > gone; seq 20 > moved; git add .; git commit -qm one")
    site.agent("sed -i '/^1/d; s/40/forty/' f; rm gone; mv moved there; seq 3 > new")
    expected = site.host("git add -A; git diff --cached --shortstat")
    assert site("diff", "--stat").stdout.endswith(expected)


def test_blame_follows_agents_people_and_renames(site):
    site.host("mkdir d; printf 'old\nold too\n' > d/f")
    site.agent("echo one >> d/f", "--name", "one")
    first = site.json("show")["id"]
    site.host("echo between >> d/f")
    with site.shell("--name", "two") as ask:
        ask("mv d e; sed -i 's/old too/two/' e/f; sync e/f")
        site.host("echo during >> e/f; observer show > /dev/null")
        # A run may move only the version that it has read.
        assert ask("cat e/f > /dev/null; mv e/f g") == ""
    site.host("echo afterwards >> g")
    lines = site.json("blame", "g")
    assert {line["text"].strip(): line["agent"] for line in lines if line["agent"]} == {
        "one": "one",
        "two": "two",
        "during": "outside",
    }
    assert (lines[2]["interval"], lines[1]["peer"]["executable"], len(lines)) == (first, "/usr/bin/sed", 6)


def test_blame_credits_each_line_of_a_log_to_its_own_record(site):
    site.agent("for n in $(seq 60); do echo $n >> log; sync log; done")
    records = [line["record"] for line in site.json("blame", "log")]
    assert (records == sorted(records), len(set(records))) == (True, 60)


def test_checkout_at_any_record(site):
    site.host("echo kept > kept; mkdir -m 500 shut; mkfifo pipe; ln -s kept link")
    site.agent("echo 1 > f; sync f; echo 2 > f; sync f; rm f")
    site.host("mv kept moved")
    for row, content in zip(site.json("show")["changes"], ("1\n", "2\n"), strict=False):
        result = site.json("checkout", folder := site.out / content.strip(), "--record", str(row["record"]))
        assert ((folder / "f").read_text(), root_of(folder)) == (content, result["root"])
    assert "must be a new folder" in site("checkout", site.out / "1", status=2).stderr
    site.host("echo changed > moved")
    assert "'kept'" in site("checkout", site.out / "late", status=1).stderr
    assert not list(site.out.glob("*late*")) + list(site.out.glob(".observer*"))
    assert site.json("checkout", site.out / "late", "--partial", status=3)["missing"] == ["kept"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [("un", "undo"), ("diff --ste", "--steps"), ("export --format ob", "observed-effect"), ("undo ''", None)],
)
def test_completion_in_bash(site, words, expected):
    interval = site("open").stdout[:12]
    script = (
        f'eval "$(observer completion bash)"; COMP_WORDS=(observer {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))'
    )
    said = subprocess.check_output(
        ["bash", "-c", f"{script}; _observer; echo ${{COMPREPLY[@]}}"], env=site.env, cwd=site.workspace
    )
    assert said.decode().split() == [expected or interval]
