import json
import socket
from hashlib import sha256

from observer.notes.harnesses import MAX_INPUT_CHARACTERS, input_of

CLAUDE = {"session_id": "s", "transcript_path": "/t/s.jsonl", "hook_event_name": "PostToolUse"}
CODEX = {"turn_id": "1", "transcript_path": None, "hook_event_name": "PostToolUse", "model": "gpt"}
GEMINI = {"timestamp": "2027-01-01T00:00:00Z", "transcript_path": "/t/s.json", "hook_event_name": "AfterTool"}
PATCH = """*** Begin Patch
*** Add File: added
+*** Add File: quoted
*** Update File: old
*** Move to: new
*** Delete File: gone
*** End Patch"""


def tool(harness, name, **given):
    return harness | {"tool_name": name, "tool_input": given}


def test_each_harness_s_calls_become_notes(site):
    site.host("echo 1 > old; echo 1 > gone; echo 1 > target; ln -s target link")
    answer = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"totalTokenCount": 12}}
    calls = [
        CLAUDE | {"hook_event_name": "SessionStart", "model": "opus"},
        tool(CLAUDE, "Write", file_path=f"{site.workspace}/link", content="hunter2") | {"duration_ms": 250},
        tool(CLAUDE, "Edit", file_path="failed", new_string="\ud800") | {"hook_event_name": "PostToolUseFailure"},
        tool(CODEX, "apply_patch", command=PATCH),
        tool(GEMINI, "replace", file_path="never"),
        GEMINI | {"hook_event_name": "AfterModel", "llm_request": {"model": "pro"}, "llm_response": answer},
        GEMINI | {"hook_event_name": "AfterModel", "llm_response": answer | {"candidates": [{}]}},
    ]
    lines = "".join(f"\ufeff{json.dumps(call | {'cwd': str(site.workspace)})}\r\n" for call in calls)
    script = """printf hunter2 > link; echo 1 > added; mv old new; rm gone; echo 1 > by-shell
        while read -r call; do printf %s "$call" | observer hook 2>&1; done"""
    assert site.agent(script, "--env", "OBSERVER_TASK=t1", stdin=lines.encode()).stdout == ""

    listed = site.json("note", "--list")["notes"]
    fields = ("harness", "model", "tool", "failed", "seconds", "tokens")
    assert [{name: kept["note"][name] for name in fields if name in kept["note"]} for kept in listed] == [
        {"harness": "claude", "model": "opus"},
        {"harness": "claude", "tool": "Write", "seconds": 0.25},
        {"harness": "claude", "tool": "Edit", "failed": True},
        {"harness": "codex", "model": "gpt", "tool": "apply_patch"},
        {"harness": "gemini", "tool": "replace"},
        {"harness": "gemini", "model": "pro", "tokens": 12},
    ]
    assert {(kept["source"], kept["note"]["task"]) for kept in listed} == {("run", "t1")}
    assert list(listed[1]["input"]) == ["digest"]
    assert not [file for file in site.home.glob("notes/*/*/*") if b"hunter2" in file.read_bytes()]
    duals = site.json("show")["notes"]["dualValues"]
    assert {dual["path"]: (dual["reportedValue"], dual["agreement"]) for dual in duals} == {
        "target": (sha256(b"hunter2").hexdigest(), "agree"),
        **dict.fromkeys(("added", "new"), ("written", "agree")),
        **dict.fromkeys(("old", "gone"), ("removed", "agree")),
        "never": ("written", "disagree"),
        "by-shell": ("", "one-sided"),
    }


def test_the_hook_is_silent_whatever_goes_wrong(site, client):
    call = json.dumps(tool(CLAUDE, "Bash", command="ls")).encode()
    with client.open(site.workspace) as interval:
        assert site.json("hook", stdin=call)["interval"] == interval.id
    with socket.create_server(str(site.out / "mute"), family=socket.AF_UNIX):
        # It accepts nothing, so only the deadline ends this one.
        (site.out / "call").write_bytes(call)
        with (site.out / "call").open() as stdin:
            waiting = site.start("hook", stdin=stdin, env={"OBSERVER_SOCKET": str(site.out / "mute")})
        for stdin, home in [(b"\xff", site.home), (b"[" * 100_000, site.home), (call, site.out / "none")]:
            ended = site("hook", stdin=stdin, env={"OBSERVER_HOME": str(home)})
            assert ended.stdout + ended.stderr == ""
        assert "no open interval" in site.json("hook", stdin=call, status=1)["message"]
        assert (waiting.communicate(), waiting.returncode) == ((b"", b""), 0)
    assert not (site.out / "none").exists()
    assert len(client.notes(site.workspace).notes) == 1


def test_the_hook_imports_no_library(site):
    imports = site("hook", stdin=b"{}", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "observer.notes.harnesses" in imports
    assert [name for name in ("msgspec", "trio", "structlog", "cryptography", "sqlite3") if name in imports] == []


def test_a_long_input_says_that_it_was_cut():
    assert input_of({"tool_input": "x" * 99_998})[MAX_INPUT_CHARACTERS:] == " [cut from 100000]"
