"""Reading other people's statements."""

import json
from base64 import b64decode, urlsafe_b64encode
from codecs import BOM_UTF8
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest

from journal.canonical import encode
from journal.log.heads import Head, Trust
from journal.log.merkle import EMPTY_ROOT
from journal.signatures import Signer
from journal.statements import envelope
from journal.statements.effect import Scope
from journal.statements.effect_reader import judge_effect
from journal.statements.strict_json import MAX_DEPTH, Invalid, Malformed, parse
from journal.storage.keyfile import public_pem
from observer.cli.main import main
from tests.statements.judges import Corpus, statement_in, verify

EFFECTS, RECORDS = Corpus("vectors-observed-effect"), Corpus("vectors-agent-audit-record")
BASELINE = EFFECTS.path(next(member for member in EFFECTS.members if member["slug"] == "authoritative-baseline"))
SIGNER = Signer(bytes(32))


def signed(statement):
    return b"".join(envelope.enveloped(json.dumps(statement).encode(), SIGNER))


def without_commitment():
    """A statement that any key can sign."""
    statement = statement_in(BASELINE.read_bytes())
    statement["predicate"]["tier"] = "voluntary"
    statement["predicate"]["observation"]["vantage"] = "peer"
    del statement["predicate"]["observation"]["priorCommitment"]
    return statement


def test_the_corpus_is_whole():
    assert len(EFFECTS.members) == 80


@pytest.mark.parametrize("member", EFFECTS.members, ids=lambda member: member["slug"])
def test_each_member_gets_the_manifests_verdict(member, tmp_path):
    (blob,) = EFFECTS.manifest["blobs"].values()
    (tmp_path / "blob").write_text(blob)
    status, result = verify(EFFECTS.path(member), "--key", EFFECTS.key, "--blob", tmp_path / "blob")
    expected = member["expected"]
    assert result["verdict"] in [each["verdict"] for each in member.get("readings", [expected])]
    assert status == (0 if result["verdict"] == "valid" else 1)
    if member["kind"] == "accept":
        assert (result["tier"], result["absence_established"], result["independently_observed"]) == (
            expected["derivedTier"],
            expected["absenceEstablished"],
            expected["effectsIndependentlyObserved"],
        )


def test_a_range_that_could_not_be_checked_is_named():
    assert any("--blob" in line for line in verify(BASELINE, "--key", EFFECTS.key)[1]["not_checked"])


def test_no_bad_audit_record_of_the_corpus_passes():
    bad = [each for each in RECORDS.members if each["expected"].get("verdict") == "malformed"]
    assert bad
    assert [each["slug"] for each in bad if verify(RECORDS.path(each), "--key", RECORDS.key)[0] not in (1, 3)] == []


def test_another_key_or_another_payload_is_invalid(tmp_path):
    assert verify(BASELINE, "--key", SIGNER.public.hex())[1]["verdict"] == "invalid"
    statement = without_commitment()
    forged = json.loads(signed(statement))
    statement["predicate"]["doesNotAssert"] = []
    (tmp_path / "forged").write_text(json.dumps(forged | {"payload": json.loads(signed(statement))["payload"]}))
    assert verify(tmp_path / "forged", "--key", SIGNER.public.hex())[1]["verdict"] == "invalid"


def places(value, way=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*way, key)
        yield from places(inner, (*way, key))


def test_any_member_of_any_type_gets_a_verdict():
    baseline, keys, refused = statement_in(BASELINE.read_bytes()), [SIGNER.public, bytes.fromhex(EFFECTS.key)], set()
    for *way, last in places(baseline):
        for odd in (None, True, -1, 0.5, "", "/\n", [], [[]], {}):
            statement = deepcopy(baseline)
            reduce(getitem, way, statement)[last] = odd
            try:
                judge_effect(envelope.Received(signed(statement)), keys)
            except (Malformed, Invalid):
                refused.add((*way, last))
    assert refused == set(places(baseline))


def url_safe(data):
    fields = json.loads(data)
    fields["payload"] = urlsafe_b64encode(b64decode(fields["payload"])).decode().rstrip("=")
    return json.dumps(fields).encode()


LAYOUTS = {
    "one line": lambda data: json.dumps(json.loads(data)).encode(),
    "BOM and CRLF": lambda data: BOM_UTF8 + json.dumps(json.loads(data), indent=2).replace("\n", "\r\n").encode(),
    "empty lines": lambda data: b"\n" * 5 + data + b"\n\n",
    "another member first": lambda data: json.dumps({"note": 1} | json.loads(data)).encode(),
    "URL-safe": url_safe,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_envelope_and_its_key_can_be_saved_in_any_layout(layout, tmp_path):
    (tmp_path / "saved").write_bytes(LAYOUTS[layout](BASELINE.read_bytes()))
    (tmp_path / "key").write_text("\ufeff" + public_pem(bytes.fromhex(EFFECTS.key)), newline="\r\n")
    assert verify(tmp_path / "saved", "--key", tmp_path / "key")[1]["verdict"] == "valid"
    (tmp_path / "trust").write_bytes(encode(Trust(1, "theirs", (EFFECTS.key,), Head(0, EMPTY_ROOT.hex()))))
    assert verify(tmp_path / "saved", "--trust", tmp_path / "trust")[1]["verdict"] == "valid"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no statement"),
        (b"[]", "Expected `object`"),
        (b'{"payload":"', "not I-JSON"),
        (b'{"payload":"","payload":""}', "twice"),
        (b'{"payload":"\\ud800"}', "surrogate"),
        ('{"payload":""}'.encode("utf-16"), "UTF-8"),
        (b'{"payload":' + b"[" * 100_000, "nested"),
        (b'{"payload":"!","payloadType":"application/vnd.in-toto+json","signatures":[]}', "base64"),
        (b'{"payload":"","payloadType":"text/plain","signatures":[]}', "text/plain"),
        (signed(without_commitment()) * 2, "one at a time"),
    ],
    ids=range(10),
)
def test_a_file_that_is_no_statement_is_malformed(data, message, tmp_path):
    (tmp_path / "file").write_bytes(data)
    status, result = verify(tmp_path / "file", "--key", SIGNER.public.hex())
    assert (status, result["verdict"]) == (1, "malformed")
    assert message in result["blocks"][0]


def test_nesting_ends_at_its_limit():
    assert parse(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH, "it")
    with pytest.raises(Malformed, match="nested"):
        parse(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "it")


@pytest.mark.parametrize("limit", ["MAX_ENVELOPE_BYTES", "MAX_STATEMENT_BYTES"])
def test_size_ends_at_its_limit(limit, monkeypatch):
    monkeypatch.setattr(envelope, limit, 1000)
    assert "over the limit" in verify(BASELINE, "--key", EFFECTS.key)[1]["blocks"][0]


def test_a_key_file_that_holds_no_key_is_a_wrong_call():
    status, result = verify(BASELINE, "--key", BASELINE)
    assert (status, "Ed25519" in result["message"]) == (2, True)


def test_a_statements_text_is_printed_inert(tmp_path, capsys):
    statement = without_commitment()
    statement["predicate"] |= {"intervalId": "\x1b[2J", "doesNotAssert": ["\x1b]0;x\x07"]}
    (tmp_path / "file").write_bytes(signed(statement))
    assert main(["verify", str(tmp_path / "file"), "--key", SIGNER.public.hex()]) == 0
    printed = capsys.readouterr().out
    assert "\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_a_scope_ends_at_a_slash():
    scope = Scope(["/a/b/c", "/a/b", "/a/b-c/", "/z"])
    paths = ["/", "/a", "/a/b", "/a/b/d", "/a/b-c", "/a/b-d", "/a/bc", "/z/y", "/zz"]
    assert [path for path in paths if path in scope] == ["/a/b", "/a/b/d", "/a/b-c", "/z/y"]
