from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tests.support.site import Site
from tests.support.web import serving

SECRET = "hunter2-in-the-command"
_SCRIPT = r"""cat given > copy; mkdir d; mv copy d/moved; mv old new; echo changed > new/inner; rm given
echo odd > "$(printf 'caf\351')"; echo shared > "$1/b"; ! touch no 2>/dev/null
curl -s "http://$2" >/dev/null; curl -s "http://$3" >/dev/null"""


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """One broker with a forensic key, one run of two workspaces that does a bit of everything, and its receipts."""
    site = Site(tmp_path_factory.mktemp("receipts"))
    private, shared = site.out / "forensic.key", site.out / "shared"
    made = site.json("disclose", "--new-key", private)
    site.home.mkdir(mode=0o700)
    (site.home / "broker.toml").write_bytes(b"\xef\xbb\xbfforensic_public_key = '../forensic.key.pub'\r\n")
    shared.mkdir()
    site.host("printf text > given; mkdir old; echo 1 > old/inner; echo 2 > old/carried")
    try:
        with serving(BaseHTTPRequestHandler, "127.0.0.2") as web, serving(BaseHTTPRequestHandler, "127.0.0.3") as other:
            command = ["sh", "-ec", _SCRIPT, "sh", str(shared), web.place, other.place, f"{SECRET}\x1b[2J"]
            site("run", "--deny", "no", "--share", shared, "--allow-host", web.place, "--", *command)
        yield SimpleNamespace(
            site=site,
            made=made,
            private=private,
            shared=shared,
            command=command,
            secret=SECRET,
            hosts=[web.place, other.place],
            shown=site.json("show"),
            receipts=site.export("--format", "receipts", name="receipts.jsonl"),
            pem=site.save("key.pem", "key"),
        )
    finally:
        site.close()
