"""Real agents under their profiles, with dummy keys and a scripted model on loopback."""

import json
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.support.installs import call, install, made_once
from tests.support.web import serving

AIDER, CODEX, UV = "aider-chat==0.86.2", "@openai/codex@0.177.4", "uv==0.14.0"

pytestmark = [pytest.mark.agents, pytest.mark.timeout(600)]


def installed(package, program, make):
    """Kept inside the test environment, since these are large."""
    return made_once(Path(sys.prefix, "agents", package.replace("/", "-")), make) / program


def install_aider(folder):
    """With uv, which is several times faster than pip at its hundred packages."""
    install(folder, UV, sys.executable)
    call(folder / "bin/uv", "pip", "install", "--no-cache", "--python", folder / "bin/python", AIDER)


def model(answer):
    class Scripted(BaseHTTPRequestHandler):
        def do_POST(self):
            kind, body = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

    return serving(Scripted)


def plant_repository(site, server):
    site.host("""git init -q; echo 'print("helo")' > app.py; git add .; git commit -qm one""")
    # Narrows the profile to the mock, so that no real provider is called.
    (site.workspace / "observer.toml").write_text(f'allow_hosts = ["{server.place}"]')
    Path(site.env["HOME"], ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid")
    site.env["OPENAI_API_KEY"] = "dummy-key"


def check_the_record(site, server, profile):
    assert (site.workspace / "app.py").read_text() == 'print("hello")\n'
    shown = site.json("show")
    assert ("accepted", "app.py", profile) in [
        (r["outcome"], r.get("to", r["path"]), r["agent"]) for r in shown["changes"]
    ]
    assert shown["authority"]["launch"]["profile"] == profile
    assert {row["path"] for row in shown["connections"] if row["outcome"] == "allowed"} == {
        f"localhost:{server.server_port}"
    }
    assert site.denials() == []
    site.admit()
    assert b"dummy-key" not in (site.out / "bundle").read_bytes()


def test_aider_edits_and_commits(site):
    aider = installed(AIDER, "bin/aider", install_aider)

    def answer(request):
        wants_message = "commit message" in json.dumps(request["messages"][0])
        text = "Fix the greeting" if wants_message else 'app.py\n```\nprint("hello")\n```\n'
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return "application/json", json.dumps(
            {"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage}
        )

    with model(answer) as server:
        plant_repository(site, server)
        site.env["OPENAI_API_BASE"] = f"http://{server.place}/v1"
        options = [
            "--model",
            "openai/gpt-4o",
            "--edit-format",
            "whole",
            "--no-stream",
            "--yes-always",
            "--no-show-release-notes",
        ]
        site("run", "--allow-host", server.place, "--", aider, *options, "--message", "Fix the typo", "app.py")
    check_the_record(site, server, "aider")
    assert site.host("git log -1 --format=%s") == "Fix the greeting\n"


def test_codex_edits_through_its_shell(site):
    codex = installed(
        CODEX, "node_modules/.bin/codex", lambda folder: call("npm", "install", "--prefix", folder, CODEX)
    )

    def answer(request):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if not any(earlier.get("type") == "function_call_output" for earlier in request["input"]):
            arguments = json.dumps({"cmd": "sed -i s/helo/hello/ app.py"})
            item = {"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": arguments}
        events = [
            {"type": "response.created", "response": {"id": "1"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "1"}},
        ]
        return "text/event-stream", "".join(
            f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events
        )

    with model(answer) as server:
        plant_repository(site, server)
        settings = Path(site.env["HOME"], ".codex/config.toml")
        settings.parent.mkdir()
        text = f"""model = "scripted"\nmodel_provider = "mock"\n[model_providers.mock]\nname = "mock"
            base_url = "http://{server.place}/v1"\nenv_key = "OPENAI_API_KEY"\nwire_api = "responses"\n"""
        settings.write_text(text)
        site(
            "run", "--allow-host", server.place, "--", codex, "exec", "--sandbox", "danger-full-access", "Fix the typo"
        )
    check_the_record(site, server, "codex")
    assert settings.read_text() == text
    assert list(settings.parent.glob("sessions/**/*.jsonl"))
