"""Who gets an answer, and where the token goes."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.site import wait_for


def ask(url, target="/data?about=intervals", method="GET", **headers):
    address = urlsplit(url)
    headers = {"Authorization": f"Bearer {address.fragment.removeprefix('token=')}"} | headers
    with closing(HTTPConnection(address.netloc, timeout=60)) as connection:
        connection.request(method, target, headers={name: value for name, value in headers.items() if value})
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def test_only_a_get_with_the_token_and_our_host_is_answered(site, serve):
    site("open", "--name", "private-name")
    url = serve().url
    port, token = urlsplit(url).port, url.partition("=")[2]
    assert b"private-name" in ask(url)[1]
    assert ask(url, Host=f"localhost:{port}")[0] == 200
    refusals = [
        (403, ask(url, Authorization=None)),
        (403, ask(url, Authorization=f"Bearer {token[:-1]}")),
        (403, ask(url, f"/data?about=intervals&token={token}", Authorization=None, Cookie=f"token={token}")),
        *((421, ask(url, Host=host)) for host in (f"rebound.invalid:{port}", "127.0.0.1", f"127.0.0.1:{port + 1}")),
        (421, ask(url, "/", Host=f"localhost.invalid:{port}")),
        *((405, ask(url, method=method)) for method in ("POST", "PUT", "DELETE", "OPTIONS", "HEAD")),
        (404, ask(url, "/../assets/main.js")),
        *((400, ask(url, f"/data?{query}")) for query in ("", "about=keys", "about=intervals&limit=-1")),
        (409, ask(url, "/data?about=diff&key=unknown")),
    ]
    assert [status for _, (status, _, _) in refusals] == [wanted for wanted, _ in refusals]
    status, shell, headers = ask(url, "/", Authorization=None)
    assert status == 200
    for body in (shell, *(body for _, (_, body, _) in refusals)):
        assert b"private-name" not in body and token.encode() not in body
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert (headers["Referrer-Policy"], headers["Set-Cookie"]) == ("no-referrer", None)


def test_it_listens_on_loopback_alone(serve):
    port = urlsplit(serve().url).port
    sockets = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    listening = [each[1] for each in sockets if each[1].endswith(f":{port:04X}") and each[3] == "0A"]
    assert listening == [f"0100007F:{port:04X}"]


def test_the_browser_gets_the_token_in_a_private_file(site, serve, page):
    opener, noted = site.out / "opener", site.out / "arguments"
    opener.write_text(f'#!/bin/sh\necho "$@" >{noted}.part; mv {noted}.part {noted}\n')
    opener.chmod(0o755)
    process = serve(env={"BROWSER": str(opener)})
    wait_for(noted.exists)
    argument = noted.read_text().strip()
    doorway = Path(urlsplit(argument).path)
    assert process.url.partition("=")[2] not in argument
    assert doorway.parent.stat().st_mode & 0o077 == 0
    page.goto(argument, wait_until="commit")
    page.get_by_text("No interval yet").wait_for()
    process.terminate()
    process.wait(timeout=60)
    assert not doorway.parent.exists()


def test_wrong_calls_are_explained(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Leave --port out" in site("dashboard", "--port", str(taken.getsockname()[1]), status=2).stderr
    assert "65535" in site("dashboard", "--port", "70000", status=2).stderr
    assert "--export" in site("dashboard", "abc", status=2).stderr
    assert "--port" in site("dashboard", "--export", "-", "--port", "1", status=2).stderr
    assert (
        json.loads(site("dashboard", "--export", site.out / "report", "--json", status=1).stdout)["error"] == "refused"
    )
    assert not (site.out / "report").exists()
