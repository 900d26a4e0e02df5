import socket
import zipfile
from http.server import SimpleHTTPRequestHandler

import pytest
import trio

from isolation.destinations import Destinations, is_public
from isolation.proxy import Proxy
from tests.support.installs import call, made_once
from tests.support.web import serving

CLIENTS = {
    "curl": "curl -sS --fail-with-body http://{}/hello",
    "curl by CONNECT": "curl -sSp http://{}/hello",
    "git": "git ls-remote http://{}/r.git",
    "pip": "python -m pip download -q --retries 0 --no-deps -d $(mktemp -d) --no-index --trusted-host {0} http://{0}/p-1-py3-none-any.whl",
    "node": """$NODE -e 'fetch("http://{}/hello").then(r => process.exit(r.ok ? 0 : 1))'""",
}


@pytest.fixture
def mocks(site):
    """Two servers. They are not on 127.0.0.1, which is the sandbox's own."""
    served = site.out / "served"
    served.mkdir()
    (served / "hello").write_text("hello")
    site.host(f"git init -q --bare {served}/r.git; git -C {served}/r.git update-server-info")
    with zipfile.ZipFile(served / "p-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("p-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: p\nVersion: 1\n")
        wheel.writestr("p-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")

    class Files(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=served)

    with serving(Files, "127.0.0.2") as allowed, serving(Files, "127.0.0.3") as other, serving(Files) as local:
        yield allowed, other, local


@pytest.fixture(scope="session")
def node(shared_folder):
    """Node follows the proxy variables from version 24 on."""
    made_once(shared_folder / "node", lambda folder: call("npm", "install", "--silent", "--prefix", folder, "node@24"))
    return shared_folder / "node/node_modules/node/bin/node"


@pytest.mark.parametrize("client", CLIENTS)
def test_s3_an_allowed_host_is_reached_and_another_is_refused(site, mocks, client, request):
    allowed, other, _ = mocks
    options = ["--allow-host", allowed.place]
    if client == "node":
        options += ["--env", f"NODE={request.getfixturevalue('node')}", "--read", request.getfixturevalue("node")]
    done = site.agent(f"{CLIENTS[client].format(allowed.place)}; ! {CLIENTS[client].format(other.place)}", *options)
    assert (bool(allowed.seen), other.seen) == (True, [])
    assert f"refused    {other.place} is not allowed; --allow-host {other.place} allows it" in done.stderr
    connections = {(row["path"], row["outcome"]) for row in site.json("show")["connections"]}
    assert connections == {(allowed.place, "allowed"), (other.place, "refused")}
    site.admit()


def test_the_network_is_off_by_default_and_nothing_goes_past_the_proxy(site, mocks):
    allowed, _, local = mocks
    direct = f"! curl -s --noproxy '*' http://{allowed.place}/; ! curl -s http://{local.place}/"
    site.agent(direct)
    site.agent(direct, "--allow-host", allowed.place)
    assert allowed.seen == local.seen == []


def test_s4_the_sandboxs_own_localhost_works_beside_the_proxy(site, mocks):
    (site.workspace / "f").write_text("inside")
    script = 'test -n "$HTTP_PROXY"; python -m http.server 8000 -b 127.0.0.1 >/dev/null 2>&1 &'
    script += "curl -s --retry 30 --retry-connrefused --retry-delay 1 http://localhost:8000/f"
    assert site.agent(script, "--allow-host", mocks[0].place).stdout == "inside"
    assert site.json("show")["connections"] == []


@pytest.mark.parametrize("option", ["--forward", "--allow-host"])
def test_a_port_of_the_host_can_be_forwarded(site, mocks, option):
    local = mocks[2]
    value = str(local.server_port) if option == "--forward" else local.place
    assert site.agent(f"curl -s http://localhost:{local.server_port}/hello", option, value).stdout == "hello"
    assert [(row["to"], row["outcome"]) for row in site.json("show")["connections"]] == [("127.0.0.1", "allowed")]


def test_an_open_network_is_reported_as_unobserved(site, mocks):
    assert site.agent(f"curl -s http://{mocks[1].place}/hello", "--network", "open").stdout == "hello"
    report = site.verify()
    assert (report["confinement"]["network"], "net" in report["confinement"]["namespaces"]) == ("open", False)
    assert any("network: it was open" in limit for limit in report["limits"])
    assert "network" in report["blocks"][0]


class StubResolver(trio.abc.HostnameResolver):
    def __init__(self, address):
        self.address, self.asked = address, []

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        self.asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (self.address, port))]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


def through_proxy(allowed, resolver, request):
    notes = []

    async def note(*connection):
        notes.append(connection)

    async def main():
        trio.socket.set_custom_hostname_resolver(resolver)
        listening = socket.create_server(("127.0.0.1", 0))
        address = listening.getsockname()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Proxy(Destinations(allowed), note).serve, listening)
            async with await trio.open_tcp_stream(*address) as stream:
                await stream.send_all(request.encode())
                answer = b"".join([data async for data in stream]).decode()
            nursery.cancel_scope.cancel()
        return answer

    return trio.run(main), notes


def test_a_name_that_leads_to_a_local_address_needs_that_address_allowed(mocks):
    server, resolver = mocks[0], StubResolver("127.0.0.2")
    name = f"api.example:{server.server_port}"
    request = f"GET http://{name}/hello HTTP/1.1\r\nHost: elsewhere\r\n\r\n"
    answer, notes = through_proxy([name], resolver, request)
    assert answer.startswith("HTTP/1.1 403") and "local or private address 127.0.0.2" in answer
    assert (server.seen, [note[:3] for note in notes]) == ([], [("api.example", server.server_port, "127.0.0.2")])
    answer, notes = through_proxy([f"*.example:{server.server_port}", server.place], resolver, request)
    assert answer.endswith("hello")
    assert notes == [("api.example", server.server_port, "127.0.0.2", "")]


@pytest.mark.parametrize(
    "start",
    [
        "CONNECT secret.evil.example:443",
        "CONNECT api.example:22",
        "CONNECT api.example.evil.example:443",
        "GET http://api.example@evil.example/",
        "GET ftp://api.example/",
        "GET /",
        "CONNECT [::1:443",
    ],
)
def test_what_is_not_allowed_is_not_even_looked_up(start):
    resolver = StubResolver("127.0.0.2")
    answer, (note,) = through_proxy(["api.example"], resolver, f"{start} HTTP/1.1\r\nHost: api.example\r\n\r\n")
    assert (answer[9], resolver.asked, bool(note[3])) == ("4", [], True)


def test_which_addresses_count_as_public():
    local = (
        "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 :: ::1 fe80::1%lo fd00::1"
    )
    disguised = "::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: ::10.0.0.1"
    addresses = f"{local} {disguised} 1.2.3.4 2a00::1".split()
    assert [address for address in addresses if is_public(address)] == ["1.2.3.4", "2a00::1"]
