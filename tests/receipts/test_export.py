"""What the broker writes, judged by the schema and by obsigna."""

import json
import os
from hashlib import sha256

import pytest

from broker.keeper import statements
from journal.errors import Denied
from journal.receipts.chains import verify_chains
from journal.records import Delegation, Gap
from journal.storage.keyfile import public_pem
from tests.receipts.judges import of_type, resource, strictly_valid
from tests.statements.judges import verify
from tests.support.rig import PEER


def hashed(content):
    return f"sha256:{sha256(content).hexdigest()}"


@pytest.fixture(scope="module")
def chain(story, public_vectors):
    (chain,) = strictly_valid(story.receipts.read_bytes(), story.pem.read_text(), public_vectors)
    return chain


def test_a_run_is_one_chain_over_all_its_workspaces(story, chain):
    work, shown = story.site.workspace, story.shown
    told = {(each["action"]["type"], resource(each), each["outcome"]["status"]) for each in chain}
    assert told >= {
        ("system.command.execute", str(work), "pending"),
        ("observer.interval.open", str(story.shared), "success"),
        ("filesystem.file.read", f"{work}/given", "success"),
        ("filesystem.directory.create", f"{work}/d", "success"),
        ("filesystem.file.move", f"{work}/copy", "success"),
        ("filesystem.file.move", f"{work}/d/moved", "success"),
        ("filesystem.file.modify", f"{work}/new/inner", "success"),
        ("filesystem.file.delete", f"{work}/given", "success"),
        ("filesystem.file.create", f"{work}/caf\0e9", "success"),
        ("filesystem.file.create", f"{story.shared}/b", "success"),
        ("filesystem.file.modify", f"{work}/no", "failure"),
        ("observer.network.connect", f"tcp://{story.hosts[0]}", "pending"),
        ("observer.network.connect", f"tcp://{story.hosts[1]}", "failure"),
    }
    assert [each["outcome"]["state_change"]["after_hash"] for each in chain[-2:]] == [
        f"sha256:{part['after_root']}" for part in (shown, *shown["shared"])
    ]
    assert chain[-1]["chain"]["status"] == "complete"

    report = story.site.json("verify", story.receipts, "--key", story.pem)
    assert (report["verdict"], report["receipts"]) == ("valid", len(chain))


def test_a_change_has_its_peer_its_states_and_its_scope(story, chain):
    (removal,) = of_type(chain, "filesystem.file.delete")
    (row,) = (row for row in story.shown["changes"] if row["op"] == "remove")
    peer = removal["action"]["peer_credential"]
    assert (peer["uid"], peer["pid"]) == (os.getuid(), row["peer"]["pid"])
    assert removal["correlation_id"] == f"urn:observer:{story.shown['id']}:{row['record']}"
    assert removal["authorization"] == {"scopes": ["remove:."], "granted_at": story.shown["opened"]}
    states = removal["outcome"]["state_change"]
    assert states["before_hash"] == hashed(b"text")
    assert states["after_hash"] != hashed(b"")
    denial = next(each for each in chain if resource(each).endswith("/no"))
    assert denial["outcome"]["error"].startswith("denied: deny-pattern")
    assert "authorization" not in denial
    assert "state_change" not in denial["outcome"]


def test_an_undo_names_the_receipts_that_it_reverses(story, chain, public_vectors):
    site, work = story.site, story.site.workspace
    site("undo", story.shown["id"], "--yes")
    data = site.export("--format", "receipts", name="undo.jsonl").read_bytes()
    (undo,) = strictly_valid(data, story.pem.read_text(), public_vectors)
    originals = {each["id"]: each for each in chain}
    reversed_ = {resource(each): originals[each["outcome"]["reversal_of"]] for each in undo[1:-1]}
    assert reversed_[f"{work}/given"]["action"]["type"] == "filesystem.file.delete"
    assert reversed_[f"{work}/caf\0e9"]["action"]["type"] == "filesystem.file.create"
    assert resource(reversed_[f"{work}/d/moved"]) == f"{work}/d/moved"
    assert resource(reversed_[f"{work}/old/carried"]) == f"{work}/old"


def exported(rig, vectors):
    rig.workspace.seal(rig.interval)
    stored = statements.Stored(rig.interval, rig.workspace.folder, rig.workspace.describe([])[1])
    data = b"".join(statements.receipts([[stored]], rig.home.log))
    return data, strictly_valid(data, public_pem(rig.home.log.keys.signer.public), vectors)[0]


def test_what_had_no_effect_is_told_so(rig, public_vectors):
    (rig.tree / "d").mkdir()
    rig.open(scope=("d",), lifetime=3600)
    for path in ("d/a", "d/a", "elsewhere"):
        rig.submit((path, b"1"), id=path)
    dropped = rig.submission()
    dropped.dropped, dropped.rejection = True, Denied("malformed", "cut short")
    rig.workspace.commit([dropped, Delegation(rig.interval, PEER, "0" * 32, "never")])
    (rig.tree / "theirs").write_text("a person's")
    data, chain = exported(rig, public_vectors)
    assert [(each["action"]["type"], each["outcome"]["status"]) for each in chain] == [
        ("observer.interval.open", "success"),
        ("filesystem.file.create", "success"),
        ("observer.request.replayed", "success"),
        ("filesystem.file.modify", "failure"),
        ("observer.request", "failure"),
        ("observer.agent.delegate", "failure"),
        ("observer.interval.gap", "failure"),
        ("observer.interval.seal", "success"),
    ]
    assert chain[1]["action"]["idempotency_key"] == chain[2]["action"]["idempotency_key"] == "d/a"
    assert chain[1]["authorization"]["scopes"] == ["write:d"]
    assert chain[1]["authorization"]["expires_at"] > chain[1]["authorization"]["granted_at"]
    (verified,) = verify_chains(data.splitlines(), [rig.home.log.keys.signer.public])
    assert (verified.status, verified.gaps) == ("complete", 1)


def test_an_incomplete_interval_ends_as_interrupted(rig, public_vectors, tmp_path):
    record = rig.open().submit(("a", b"1")).record
    with rig.workspace.up_to_date() as real:
        real.gap(Gap("unapplied", interval=rig.interval, record=record))
    data, chain = exported(rig, public_vectors)
    assert chain[1]["outcome"] == {"status": "pending"}
    assert (chain[-1]["chain"]["status"], chain[-1]["outcome"]["error"]) == ("interrupted", "incomplete: unapplied")
    (path := tmp_path / "receipts").write_bytes(data)
    status, report = verify(path, "--key", rig.home.log.keys.signer.public.hex())
    assert (status, report["verdict"]) == (3, "incomplete")


def test_after_a_rotation_the_same_chain_comes_under_the_new_key(site, client, public_vectors):
    def export():
        client.export((data := bytearray()).extend, site.workspace, format="receipts")
        return bytes(data)

    with client.open(site.workspace):
        assert "still open" in site("export", "--format", "receipts", "-o", "-", status=1).stderr
    (old := site.out / "old.jsonl").write_bytes(export())
    site("broker", "rotate")
    (new := site.out / "new.jsonl").write_bytes(export())
    (chain,) = strictly_valid(new.read_bytes(), site("key").stdout, public_vectors)
    assert [each["action"]["type"] for each in chain] == ["observer.interval.open", "observer.interval.seal"]
    trust = site.trust()
    before, after = (verify(path, "--trust", trust)[1] for path in (old, new))
    assert before["chains"] == after["chains"]
    assert ["retired" in json.dumps(each["not_checked"]) for each in (before, after)] == [True, False]
