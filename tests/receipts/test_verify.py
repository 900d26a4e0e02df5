"""`verify` on our own chains and on obsigna's, whole and damaged."""

import json
from codecs import BOM_UTF8

import obsigna
import pytest
from obsigna.receipt.rotation import key_fingerprint, pem_to_ed25519_raw
from obsigna.receipt.types import Delegation, Delegator, Issuer, KeyRotation, Runtime
from obsigna.store.store import open_store

from journal.receipts.spelling import base64url
from tests.receipts.judges import as_lines, foreign_chain, signed_after
from tests.statements.judges import verify

KEYS, OTHER_KEYS = obsigna.generate_key_pair(), obsigna.generate_key_pair()


@pytest.fixture
def judge(tmp_path):
    """The exit status for a file's content, and the fault or else the whole report."""

    def judge(content, *pems):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        keys = (f"--key={pem_to_ed25519_raw(pem).hex()}" for pem in pems or [KEYS.public_key])
        status, report = verify(tmp_path / "file", *keys)
        return status, report["blocks"][0] if status else report

    return judge


def changed(line, *path, to):
    place = receipt = json.loads(line)
    for name in path[:-1]:
        place = place[name]
    place[path[-1]] = to
    return json.dumps(receipt, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def test_a_damaged_chain_of_ours_is_refused(story, judge):
    lines, pem = story.receipts.read_bytes().splitlines(keepends=True), story.pem.read_text()

    def altered(*path, to):
        return [*lines[:2], changed(lines[2], *path, to=to), *lines[3:]]

    cases = [
        ("empty", []),
        ("array", [b"[]"]),
        ("is cut", lines[:-1]),
        ("is cut", lines[1:]),
        ("is cut", lines[:3] + lines[4:]),
        ("not I-JSON", [*lines[:-1], lines[-1][:-40]]),
        ("reordered", [lines[0], lines[2], lines[1], *lines[3:]]),
        ("repeated", lines + lines),
        ("signature", altered("credentialSubject", "action", "target", "resource", to="/elsewhere")),
        ("signature", altered("credentialSubject", "approved", to=True)),
        ("signature", altered("issuer", "model", to="another")),
        ("null", altered("credentialSubject", "approved", to=None)),
        ("unknown field", altered("approved", to=None)),
        ("unknown field", altered("proof", "approved", to=True)),
        ("another signer", altered("proof", "verificationMethod", to="did:agent:other")),
        ("no proof", altered("proof", to=None)),
        ("twice", [lines[0].replace(b"{", b'{"version":"0.5.0",', 1), *lines[1:]]),
        ("nested", [b'{"@context":' + b"[" * 100_000 + b"]" * 100_000 + b"}"]),
        ("no receipt", [*lines, b"7\n"]),
    ]
    for fault, damaged in cases:
        status, said = judge(b"".join(damaged), pem)
        assert (status, fault in said) == (1, True), (fault, said)
    assert "not trusted" in judge(b"".join(lines))[1]
    assert judge(BOM_UTF8 + b"".join(lines).replace(b"\n", b"\r\n") + b"\r\n", pem)[0] == 0


def test_obsignas_chains_verify_in_each_form_that_it_saves(judge, tmp_path):
    anything = {"\U0001f600": [1e30, 4.5, 1e-7, None], "\ufb33": {"deep": None, "é\u2028": -0.0}, "unset": None}
    issuer = Issuer(id="did:agent:a", runtime=Runtime(**anything))
    chain = foreign_chain(KEYS, issuer=issuer, response_body={"ok": True})
    values = [each.model_dump(by_alias=True, exclude_none=True) for each in chain]
    open_store(str(tmp_path / "receipts.db")).close()
    assert judge((tmp_path / "receipts.db").read_bytes()) == (1, "the file holds no receipt")
    store = open_store(str(tmp_path / "receipts.db"))
    for each in reversed(chain):
        store.insert(each, obsigna.hash_receipt(each))
    store.close()
    for content in (
        as_lines(chain),
        json.dumps(values),
        BOM_UTF8 + json.dumps(values, indent=2).replace("\n", "\r\n").encode(),
        "\n".join(json.dumps(each, indent=2) for each in values),
        (tmp_path / "receipts.db").read_bytes(),
    ):
        status, report = judge(content)
        assert status == 0, report
        assert [each["final_hash"] for each in report["chains"]] == [obsigna.hash_receipt(chain[-1])]
    assert "signature" in judge(as_lines(chain).replace('"deep":null', '"deep":null,"added":null'))[1]
    assert "canonical form" in judge(as_lines(chain).replace("4.5", str(2**53)))[1]
    assert "database" in judge((tmp_path / "receipts.db").read_bytes()[:200])[1]


def test_a_signers_own_faults_are_refused(judge):
    one, two = foreign_chain(KEYS), foreign_chain(KEYS)
    cases = [
        ("forked", [one[0], two[1], two[2]]),
        ("forked", [*one[:2], signed_after(one[:1], KEYS, "chain"), one[2]]),
        ("after its terminal", [*one, signed_after(one, KEYS, "chain", terminal=True)]),
        ("issuer", [one[0], signed_after(one[:1], KEYS, "chain", issuer=Issuer(id="did:agent:b"), terminal=True)]),
        ("not trusted for its chain", [one[0], signed_after(one[:1], OTHER_KEYS, "chain", terminal=True)]),
    ]
    for fault, receipts in cases:
        status, said = judge(as_lines(receipts), KEYS.public_key, OTHER_KEYS.public_key)
        assert (status, fault in said) == (1, True), (fault, said)


def test_a_chain_can_hand_itself_to_a_new_key(judge):
    old, new = (pem_to_ed25519_raw(keys.public_key) for keys in (KEYS, OTHER_KEYS))

    def rotating(fingerprint, then):
        rotation = KeyRotation(
            event_type="key_rotated",
            new_public_key="u" + base64url(new),
            old_key_fingerprint=key_fingerprint(old),
            new_key_fingerprint=key_fingerprint(fingerprint),
            old_algorithm="ed25519",
            new_algorithm="ed25519",
            signed_with="old",
        )
        first = signed_after([], KEYS, "chain", rotation=rotation)
        return judge(as_lines([first, signed_after([first], then, "chain", terminal=True)]))

    assert rotating(new, OTHER_KEYS)[0] == 0
    assert "signature" in rotating(new, KEYS)[1]
    assert "fingerprints" in rotating(old, OTHER_KEYS)[1]


def test_a_foreign_delegate_must_link_to_its_parent(judge):
    parent = foreign_chain(KEYS, "parent")

    def family(chain="parent", receipt=parent[1].id, delegator="did:agent:parent", **more):
        link = Delegation(parent_chain_id=chain, parent_receipt_id=receipt, delegator=Delegator(id=delegator))
        child = foreign_chain(OTHER_KEYS, "child", delegation=link, **more)
        interleaved = [each for pair in zip(child, parent, strict=True) for each in pair]
        return judge(as_lines(interleaved), KEYS.public_key, OTHER_KEYS.public_key)

    assert [each["parent"] for each in family()[1]["chains"]] == ["parent", None]
    assert "not in the file" in family(chain="absent")[1]
    assert "has no receipt" in family(receipt=foreign_chain(KEYS)[0].id)[1]
    assert "issuer" in family(delegator="did:agent:other")[1]
    assert "principal" in family(principal="did:user:b")[1]
