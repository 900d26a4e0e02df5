"""The socket as docs/protocol.md describes it, with no client library."""

import json
import os
import sys

import pytest

from broker.protocol.framing import FrameBuffer
from tests.support.reference import check_signatures_and_chain
from tests.support.site import wait_for


def framed(*payloads):
    encoded = (json.dumps(payload).encode() if isinstance(payload, dict) else payload for payload in payloads)
    return b"".join(len(data).to_bytes(4) + data for data in encoded)


def ask(connection, *payloads):
    connection.sendall(framed(*payloads))
    with connection.makefile("rb", buffering=0) as reader:
        return json.loads(reader.read(int.from_bytes(reader.read(4))))


def write(site, path, **more):
    return {"type": "submit", "workspace": str(site.workspace), "operations": [{"op": "write", "path": path}], **more}


def test_a_whole_interval_by_hand_carries_the_kernels_word_on_the_peer(site):
    with site.socket() as connection:
        assert ask(connection, {"type": "hello", "version": 1})["ok"]["version"] == 1
        opened = ask(connection, {"type": "open", "workspace": str(site.workspace)})["ok"]
        assert ask(connection, write(site, "f"), b"hel", b"lo", b"")["ok"]["interval"] == opened["id"]
        assert ask(connection, write(site, "../f"), b"")["error"]["reason"] == "path"
        assert ask(connection, {"type": "seal", "workspace": str(site.workspace)})["ok"]["status"] == "complete"
    assert (site.workspace / "f").read_bytes() == b"hello"
    _, records, _ = check_signatures_and_chain(site.export().read_bytes(), site.json("key")["hex"])
    peer = {
        "uid": os.geteuid(),
        "gid": os.getegid(),
        "pid": os.getpid(),
        "executable": os.path.realpath(sys.executable),
    }
    assert [record["event"]["peer"] for record in records] == [peer, peer]
    assert records[1]["actor_prev"] == records[1]["prev"]


@pytest.mark.parametrize(
    "field", ["peer", "uid", "actor", "time", "root", "before_root", "nonce", "key", "confinement"]
)
def test_no_field_sets_identity_time_root_nonce_or_key(site, field):
    for request in ({"type": "open", "workspace": str(site.workspace)}, write(site, "f")):
        with site.socket() as connection:
            assert f"unknown field `{field}`" in ask(connection, request | {field: 0})["error"]["message"]


def test_a_client_cannot_claim_to_be_confined(site):
    launch = {"workspace": "read-only", "network": "none", "executable": "0" * 64}
    with site.socket() as connection:
        assert "error" in ask(connection, {"type": "open", "workspace": str(site.workspace), "launch": launch})
    assert site.json("log") == []


@pytest.mark.parametrize(
    "data", [b"\xff\xff\xff\xff", framed(b"\xff"), framed(b""), framed(b"[" * 100_000)], ids=range(4)
)
def test_rubbish_gets_an_error_and_the_broker_goes_on(site, data):
    with site.socket() as connection:
        connection.sendall(data)
        assert json.loads(connection.recv(4096)[4:])["error"]["reason"] == "malformed"
    site("open")


def test_a_workspace_must_be_a_real_path(site):
    (site.out / "alias").symlink_to(site.workspace)
    with site.socket() as connection:
        for path in ("/", f"{site.workspace}/", f"{site.workspace}/../work", str(site.out / "alias")):
            assert "error" in ask(connection, {"type": "open", "workspace": path})


def test_an_upload_that_breaks_off_is_counted_as_dropped(site):
    site("open")
    with site.socket() as connection:
        connection.sendall(framed(write(site, "f", id="x"), bytes(1 << 20)))
    wait_for(lambda: site.rows() == [("dropped", "write", "f")])
    assert os.listdir(site.workspace) == os.listdir(site.home / "spool") == []
    site("write", "f", "--id", "x", stdin=b"whole")
    assert site.json("seal")["counts"]["dropped"] == 1


def test_frames_read_the_same_whole_and_byte_by_byte():
    payloads, buffer, found = [b"one", b"", b"x" * 300], FrameBuffer(), []
    for byte in framed(*payloads):
        buffer.feed(bytes([byte]))
        found += iter(buffer.pop, None)
    assert found == payloads
    buffer.feed(framed(*payloads))
    assert list(iter(buffer.pop, None)) == payloads
