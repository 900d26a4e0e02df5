"""The official client drives a server inside a sandbox."""

import json
from pathlib import Path

import mcp_types

from tests.mcp.driving import connected

ASK = """
import json, os, sys
from broker.protocol.history import AskHistory, Past
from observer import Client, ObserverError
from observer.client.core import Call
import msgspec

def ask(path, workspace=None):
    try:
        return msgspec.to_builtins(Client().perform(Call(AskHistory(path, workspace), Past)).events)
    except ObserverError as error:
        return str(error)

with open("own", "w") as own:
    os.fsync(own)
paths = ("own", "public", "imported", "secret", "../beside")
print(json.dumps({path: ask(path) for path in paths} | {"outer": ask("beside", sys.argv[1])}))
"""


def test_a_read_only_run_has_all_the_tools_in_its_own_interval(site, client):
    with client.open(site.workspace, name="earlier") as interval:
        interval.write("shared", b"one\n")
    # As harnesses do, this one keeps OBSERVER_SOCKET from its servers.
    inside = "observer mcp --deny x; exec env -u OBSERVER_SOCKET observer mcp --name ignored"
    run = ("run", "--read-only", "--name", "model", "--deny", "*.lock", "--", "sh", "-c", inside)
    with connected(site, *run, mode="legacy") as agent:
        assert agent("read", "shared")["content"] == "one\n"
        with client.open(site.workspace, name="other") as interval:
            interval.write("shared", b"one\ntwo\n")
        assert "read it again" in agent.fails("write", "shared", content="mine")
        agent("read", "shared")
        own = agent("edit", "shared", old="two", new="2")["interval"]
        agent("write", "draft", content="3")
        agent("move", "draft", to="final")
        agent("remove", "final")
        assert "denied (deny-pattern" in agent.fails("write", "a.lock", content="")
        assert "denied (path" in agent.fails("write", "/tmp/outside", content="")
        assert [name for _, name, _ in agent.history("shared")] == ["model", "other", "earlier"]
    assert "give --deny to `observer run`" in (site.out / "stderr").read_text()
    assert site.host("cat *") == "one\n2\n"
    summary, _ = client.show(site.workspace, own)
    assert (summary.status, summary.actor) == ("complete", f"run:{own}")
    assert (summary.counts.accepted, summary.counts.denied, len(client.log(site.workspace))) == (4, 3, 3)


def test_a_run_is_told_only_the_history_that_it_may_see(site, client):
    with client.open(site.workspace, name="person") as outer:
        for path in ("inner/secret", "elsewhere", "beside"):
            outer.write(path, b"text")
        outer.rename("inner/secret", "inner/public")
        outer.rename("elsewhere", "inner/imported")
        run = ("run", "--hide", "secret", "--", "observer-python", "-c", ASK, site.workspace)
        told = json.loads(site(*run, cwd=site.workspace / "inner").stdout)
    assert told["own"][-1]["action"] == "created"
    for (event,) in (told["public"], told["imported"]):
        assert set(event) == {"record", "time", "action", "agent", "interval", "type", "size"}
        assert (event["action"], event["agent"]) == ("moved here", "person")
    assert "is hidden" in told["secret"]
    assert "leads out" in told["../beside"]
    assert "the run's own workspaces" in told["outer"]


def test_the_sandbox_shows_an_sdk_that_is_installed_apart(site):
    (apart := site.out / "apart").mkdir()
    (apart / "mcp_types").symlink_to(Path(mcp_types.__file__).parent)
    plan = site("run", "--read-only", "--dry-run", "--json", "--", "true", env={"PYTHONPATH": str(apart)})
    assert str(apart) in json.loads(plan.stdout)["read"]
