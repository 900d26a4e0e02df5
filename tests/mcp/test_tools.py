"""The official client drives one server that has no sandbox."""

import base64
import hashlib
import os
import re

import jsonschema
import pytest
from mcp import MCPError

from observer import ABSENT, Client, Denied
from observer.mcp.intervals import RunInterval
from observer.mcp.schemas import Edit, Move, Read, Remove, Write
from observer.mcp.tools import Tools
from observer.mcp.versions import MAX_HELD_BYTES, Versions
from tests.mcp.driving import connected
from tests.support.site import Site

STALE = "read it again"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("mcp"))
    site.host("""
        git init -q; mkdir -p secrets $HOME/.config/observer; echo key > secrets/key; echo outside > ../outside
        echo 'deny = ["*.lock"]' > $HOME/.config/observer/config.toml; echo 'hide = ["*.pem"]' > observer.toml
    """)
    yield site
    site.close()


@pytest.fixture(scope="module")
def agent(site):
    with connected(site, "mcp", "--name", "model", "--hide", "secrets") as agent:
        agent("write", "first", content="")
        yield agent
    assert site.verify()["status"] == "complete"


@pytest.fixture(scope="module")
def client(site, agent):
    with Client(str(site.home / "broker.sock")) as client:
        yield client


@pytest.fixture
def rows_of(site, client):
    def rows(denial):
        reason, record = re.match(r"denied \((\S+), record (\d+)\)", denial).groups()
        (interval,) = (each.id for each in client.log(site.workspace) if each.name == "model")
        found = [row for row in client.show(site.workspace, interval)[1] if row.record == int(record)]
        assert {(row.outcome, row.reason) for row in found} == {("denied", reason)}
        return found

    return rows


@pytest.fixture
def recorded(rows_of):
    return lambda denial: next((row.reason, row.path) for row in rows_of(denial))


def test_the_tools_describe_themselves(site, agent):
    tools = {tool.name: tool for tool in agent.wait(agent.client.list_tools).tools}
    hints = {
        name: (hint.read_only_hint, hint.destructive_hint, hint.idempotent_hint, hint.open_world_hint)
        for name, tool in tools.items()
        for hint in [tool.annotations]
    }
    assert hints == {
        **dict.fromkeys(("read", "history"), (True, False, True, False)),
        **dict.fromkeys(("write", "move", "remove"), (False, True, True, False)),
        "edit": (False, True, False, False),
    }
    for tool in tools.values():
        assert str(site.workspace) in tool.description
        for schema in (tool.input_schema, tool.output_schema):
            jsonschema.Draft202012Validator.check_schema(schema)
            assert schema["type"] == "object"
    assert tools["edit"].input_schema["required"] == ["path", "old", "new"]
    with pytest.raises(MCPError, match="no tool 'shell'"):
        agent.wait(agent.client.call_tool, "shell", {})


def test_a_file_from_its_creation_to_its_removal(site, agent):
    written = agent("write", site.workspace / "life/a", content="één\n", mode="755")
    assert (written["path"], written["sha256"]) == ("life/a", hashlib.sha256("één\n".encode()).hexdigest())
    assert agent("edit", "life/a", old="é", new="e", replace_all=True)["replacements"] == 2
    assert agent("move", "life/a", to="life/in/")["path"] == "life/in/a"
    assert site.host("stat -c %a life/in/a; cat life/in/a") == "755\neen\n"
    assert agent.wait(agent.client.call_tool, "read", {"path": "life/in/a"}).content[1].text == "een\n"
    assert "denied (not-empty" in agent.fails("remove", "life")
    agent("remove", "life", recursive=True)
    assert not (site.workspace / "life").exists()
    assert agent.history("life/in/a") == [("removed", "model", None), ("moved here", "model", "life/a")]
    older = agent("history", "life/a", limit=1)["next_before"]
    assert agent.history("life/a", before=older) == [("changed", "model", None), ("created", "model", None)]
    agent("write", "life/in/a", content="again")


@pytest.mark.parametrize("change", ["write", "edit", "edit of lost text", "move onto", "remove", "remove its folder"])
def test_no_change_loses_an_update_and_reading_again_clears_the_way(site, agent, recorded, rows_of, change):
    path = f"{change}/f"
    site.host(f"mkdir '{change}'; echo one old > '{path}'; echo mine > '{change}/draft'")
    agent("read", path)
    site.host(f"echo one theirs > '{path}'")
    tool, target, arguments = {
        "write": ("write", path, {"content": "mine"}),
        "edit": ("edit", path, {"old": "one", "new": "two"}),
        "edit of lost text": ("edit", path, {"old": "old", "new": "new"}),
        "move onto": ("move", f"{change}/draft", {"to": path, "replace": True}),
        "remove": ("remove", path, {}),
        "remove its folder": ("remove", change, {"recursive": True}),
    }[change]
    for _ in range(2):
        denial = agent.fails(tool, target, **arguments)
        assert STALE in denial
    assert recorded(denial) == ("expectation", change + "/draft" if tool == "move" else path)
    # The record is of what was asked for, and no more.
    meant = {"write": b"mine", "edit": b"two old\n", "edit of lost text": b"one new\n"}.get(change)
    asked = [(row.op, row.sha256) for row in rows_of(denial)]
    assert any(row.race for row in rows_of(denial))
    if change != "remove its folder":
        op = {"edit": "write", "move": "rename"}.get(tool, tool)
        assert asked == [(op, meant and hashlib.sha256(meant).hexdigest())]
    assert agent("read", path)["content"] == "one theirs\n"
    if change == "edit of lost text":
        assert "does not stand" in agent.fails(tool, target, **arguments)
    else:
        agent(tool, target, **arguments)
        assert agent.history(path)[0][1] == "model"


def test_a_file_that_has_come_gone_or_moved_is_no_exception(site, agent):
    assert "does not exist" in agent.fails("read", "come")
    agent("write", "gone", content="1")
    agent("write", "moved/f", content="1")
    site.host("echo theirs > come; rm gone; echo theirs > moved/f")
    agent("move", "moved", to="there")
    for path in ("come", "gone", "there/f"):
        assert STALE in agent.fails("write", path, content="mine")
        assert STALE in agent.fails("edit", path, old="theirs", new="mine")
        assert STALE in agent.fails("move", "first", to=path, replace=True)
        assert STALE in agent.fails("remove", path)
    assert site.host("cat come there/f") == "theirs\n" * 2
    assert "denied (exists" in agent.fails("move", "first", to="come")


def test_a_folder_with_more_known_files_than_one_request_holds_is_still_guarded(site, client):
    site.host("mkdir ../many; cd ../many; mkdir d; seq -f d/%g 1001 | xargs touch")
    with client.open(site.out / "many") as opened:
        tools = Tools(RunInterval(client, opened.workspace, opened.id))
        for number in range(1, 1002):
            tools.read(Read(f"d/{number}"))
        (site.out / "many/d/1001").write_text("theirs")
        with pytest.raises(Denied, match=f"'d/1001' .*{STALE}"):
            tools.remove(Remove("d", recursive=True))


def test_the_authority_decides_what_becomes_of_a_race(site, client):
    site.host("mkdir ../racy; cd ../racy; for f in written removed edited onto a.made a.o; do echo one > $f; done")
    with client.open(site.out / "racy", races="record", derived=["*.made"]) as opened:
        tools = Tools(RunInterval(client, opened.workspace, opened.id))
        for path in ("written", "removed", "edited", "onto", "a.made", "a.o"):
            tools.read(Read(path))
            (site.out / "racy" / path).write_text("one theirs")
        tools.write(Write("written", "mine"))
        tools.remove(Remove("removed"))
        tools.write(Write("a.made", "mine"))
        tools.write(Write("a.o", "mine"))
        tools.move(Move("a.o", "onto", replace=True))
        with pytest.raises(Denied, match=STALE):
            tools.edit(Edit("edited", "one", "two"))
        # A client's own expectation binds all the same.
        with pytest.raises(Denied, match="'edited' was expected"):
            opened.rename("written", "edited", expect=ABSENT)
    raced = [(row.to or row.path, row.outcome) for row in client.show(opened.workspace, opened.id)[1] if row.race]
    assert raced == [("written", "accepted"), ("removed", "accepted"), ("onto", "accepted"), ("edited", "denied")]


def test_only_the_latest_versions_are_held():
    versions, contents = Versions(), [bytes([number]) * (MAX_HELD_BYTES // 2) for number in range(3)]
    for number in (0, 1, 0, 2):
        versions.hold(contents[number])
    assert [bool(versions.get(hashlib.sha256(each).hexdigest())) for each in contents] == [True, False, True]


def test_calls_at_the_same_time_all_take_effect(site, agent):
    agent("write", "parallel", content="a b c d e f")
    edits = ({"path": "parallel", "old": letter, "new": letter.upper()} for letter in "abcdef")
    results = [agent.begin(agent.client.call_tool, "edit", edit) for edit in edits]
    assert not any(result.result().is_error for result in results)
    assert (site.workspace / "parallel").read_text() == "A B C D E F"


def test_an_edit_keeps_every_other_byte(site, agent):
    file = site.workspace / "windows"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\ntwo")
    file.chmod(0o750)
    assert "at lines 2, 4" in agent.fails("edit", "windows", old="two", new="2")
    assert "does not stand" in agent.fails("edit", "windows", old="three", new="3")
    agent("edit", "windows", old="one\ntwo", new="1\n2\n3")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbf1\r\n2\r\n3\r\ncaf\xe9\ntwo", 0o750)
    assert agent("read", "windows")["encoding"] == "lossy-utf-8"


def test_reads_are_paged_and_bounded(site, agent):
    (site.workspace / "long").write_text("".join(f"{number}\n" for number in range(1, 3001)))
    first = agent("read", "long")
    assert (first["lines"], first["content"].split()[-1]) == (3000, "2000")
    assert agent("read", "long", line=2999)["content"] == "2999\n3000\n"
    site.host("echo more >> long; truncate -s 17M huge")
    rest = agent("read", "long", offset=first["next_offset"])
    assert (rest["line"], "next_offset" in rest, "has changed" in rest["notice"]) == (2001, False, True)
    assert base64.b64decode(agent("read", "huge")["content"]) == bytes(32 << 10)
    assert "at most 16,777,216" in agent.fails("edit", "huge", old="a", new="b")
    site.host("rm huge")
    content = base64.b64encode(bytes(range(256))).decode()
    agent("write", "binary", content=content, encoding="base64")
    page = agent("read", "binary")
    assert (page["encoding"], page["content"]) == ("base64", content)


def test_odd_files_and_names(site, agent):
    site.host(
        "mkdir -p odd/sub; mkfifo odd/fifo; ln -s loop odd/loop; touch odd/a.pem; echo x > \"$(printf 'odd/\\377')\""
    )
    assert agent("read", "odd")["content"] == '"\\u0000ff"\nfifo\nloop\nsub/\n'
    assert agent("read", "odd/\0ff")["content"] == "x\n"
    assert "FIFO" in agent.fails("read", "odd/fifo")
    assert "FIFO" in agent.fails("edit", "odd/fifo", old="a", new="b")
    assert "loops" in agent.fails("read", "odd/loop")


def test_a_link_is_followed_only_inside_the_workspace(site, agent, recorded):
    site.host("echo text > AGENTS.md; ln -s AGENTS.md CLAUDE.md; ln -s ../outside out; ln -s .. up")
    assert agent("edit", "CLAUDE.md", old="text", new="more")["path"] == "AGENTS.md"
    assert site.host("readlink CLAUDE.md; cat AGENTS.md") == "AGENTS.md\nmore\n"
    for path in ("out", "up/outside", "../outside", site.out / "outside", "~/outside"):
        assert "leads out of the workspace" in agent.fails("read", path)
        assert recorded(agent.fails("write", path, content="x"))[0] == "path"
        assert recorded(agent.fails("edit", path, old="outside", new="x"))[0] == "path"
    assert recorded(agent.fails("move", "first", to="../outside", replace=True))[0] == "path"
    assert recorded(agent.fails("remove", "../outside")) == ("path", "../outside")
    agent("remove", "out")
    assert (site.out / "outside").read_text() == "outside\n"
    assert not os.path.lexists(site.workspace / "out")


def test_what_is_hidden_stays_so(site, agent, client, recorded):
    site.host("ln -s secrets/key shortcut; echo 1 > secrets/public")
    with client.open(site.workspace, name="person") as interval:
        interval.rename("secrets/public", "public")
    for path in ("secrets/key", "secrets/none", "secrets", "a.pem", "shortcut"):
        assert "is hidden" in agent.fails("read", path)
        assert recorded(agent.fails("edit", path, old="key", new="x"))[0] == "hidden"
    assert "is hidden" in agent.fails("history", "secrets/key")
    assert agent.history("public") == [("moved here", "person", None)]
    assert "secrets" not in agent("read", ".")["content"]


def test_the_users_settings_and_a_runs_protection_hold(agent, recorded):
    assert recorded(agent.fails("write", "a.lock", content="")) == ("deny-pattern", "a.lock")
    for path in (".mcp.json", ".claude/settings.json", "observer.toml", ".git/hooks/pre-commit"):
        assert recorded(agent.fails("write", path, content="x")) == ("protected", path)


@pytest.mark.parametrize(
    ("tool", "path", "arguments", "message"),
    [
        ("read", "", {}, "$.path"),
        ("read", "a\0b", {}, "NUL"),
        ("read", "first", {"lines": 3}, "unknown field `lines`"),
        ("read", "first", {"line": 2}, "after the end"),
        ("read", "first", {"line": 2, "offset": 2}, "not both"),
        ("read", "first", {"max_bytes": 1 << 21}, "$.max_bytes"),
        ("write", "f", {}, "missing required field `content`"),
        ("write", "f", {"content": "?", "encoding": "base64"}, "not base64"),
        ("write", "f", {"content": "", "mode": "rwx"}, "$.mode"),
        ("write", "f/", {"content": ""}, "names a folder"),
        ("edit", "first", {"old": "a", "new": "a"}, "the same"),
        ("edit", ".git", {"old": "a", "new": "b"}, "is a folder"),
        ("remove", ".", {"recursive": True}, "the workspace itself"),
        ("history", "..", {}, "leads out"),
    ],
)
def test_a_wrong_call_names_its_cause(agent, tool, path, arguments, message):
    assert message in agent.fails(tool, path, **arguments)
