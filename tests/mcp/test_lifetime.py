"""When a server opens and seals, seen on the bare wire."""

import json
import signal

from tests.support.site import wait_for

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def send(server, **message):
    text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)
    server.stdin.write(text.encode(errors="surrogateescape") + b"\n")
    server.stdin.flush()


def ask(server, method, **params):
    send(server, id=1, method=method, params=params)
    return json.loads(server.stdout.readline())


def call(server, tool, **arguments):
    return ask(server, "tools/call", name=tool, arguments=arguments)


def started(site, **options):
    server = site.start("mcp", "--json", **options)
    assert ask(server, "initialize", **HELLO)["result"]["serverInfo"]["name"] == "observer"
    send(server, method="notifications/initialized")
    return server


def test_it_opens_at_the_first_change_outlives_a_broker_and_seals_at_a_signal(site, client):
    # With neither git nor bubblewrap.
    site.host("git init -q; yes | head -c 1M > large")
    server = started(site, env={"PATH": "/nowhere"})
    call(server, "read", path="large")
    assert not site.home.exists()
    assert call(server, "history", path="large")["result"]["structuredContent"] == {"events": []}
    assert client.log(site.workspace) == []
    call(server, "write", path="a", content="1")
    assert "error" in call(server, "write", path="a", content="not UTF-8: \udce9")
    assert "denied (protected" in call(server, "write", path=".envrc", content="")["result"]["content"][0]["text"]
    client.close()
    site("broker", "stop")
    assert not call(server, "edit", path="a", old="1", new="2")["result"].get("isError")

    # A reply that nobody reads does not hold up the seal.
    page = {"path": "large", "max_bytes": 1 << 20, "encoding": "base64"}
    send(server, id=2, method="tools/call", params={"name": "read", "arguments": page})
    server.stdout.peek()
    server.send_signal(signal.SIGTERM)
    wait_for(lambda: client.log(site.workspace)[0].status != "open")
    server.send_signal(signal.SIGINT)
    server.stdout.close()
    assert server.wait() == 0
    (summary,) = client.log(site.workspace)
    assert (summary.name, summary.status, summary.counts.accepted, site.host("cat a")) == ("mcp", "complete", 2, "2")
    assert f"observer: sealed {summary.id[:12]} complete" in server.stderr.read().decode()


def test_sealing_its_interval_stops_a_server_and_an_endless_message_ends_it(site, client):
    server = started(site)
    call(server, "write", path="a", content="1")
    client.resume(site.workspace).seal()
    assert "restart the server" in call(server, "write", path="a", content="2")["result"]["content"][0]["text"]
    out, err = server.communicate(b" " * (129 << 20))
    assert (server.returncode, out, site.host("cat a")) == (2, b"", "1")
    assert b"a message was longer than 134,217,728" in err


def test_a_server_that_cannot_start_says_why_on_stderr(site):
    (site.out / "sitecustomize.py").write_text("import sys; sys.modules['mcp'] = None")
    missing = site("mcp", "--json", env={"PYTHONPATH": str(site.out)}, status=2)
    assert (missing.stdout, "pip install 'observer-broker[mcp]'" in missing.stderr) == ("", True)
    assert "name a project with -C" in site("mcp", cwd=site.env["HOME"], status=1).stderr
