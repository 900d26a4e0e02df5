import json
from importlib.resources import files
from typing import Any

import msgspec
import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from journal.canonical import decode, encode
from journal.entries import Change, Entry
from journal.errors import BadEvidence
from journal.intervals import Commitment, Seal
from journal.log.heads import Leaf, LogProof, Succession
from journal.paths import path_fault, spell, unspell
from journal.records import Asked, Peer, Record, Request
from journal.statements.audit import AuditRecord
from journal.statements.effect import Effect
from journal.statements.strict_json import parse

counts = st.integers(0, 2**53 - 1)
digests = st.binary(min_size=32, max_size=32).map(bytes.hex)
entries = st.builds(Entry, st.just("link"), st.integers(0, 0o7777), counts, st.none() | digests, st.text())
requests = st.builds(
    Request,
    interval=st.just("0" * 32),
    peer=st.builds(Peer, counts, counts, counts, st.none() | st.text()),
    outcome=st.just("accepted"),
    digest=digests,
    id=st.text(),
    changes=st.lists(st.builds(Change, st.just("link"), st.text(), entries, entries), max_size=2).map(tuple),
    asked=st.lists(st.builds(Asked, st.text(), st.text()), max_size=2).map(tuple),
)


@given(
    st.builds(Record, counts, digests, st.just("2027-01-01T00:00:00.000000Z"), st.text(), st.none(), digests, requests)
)
def test_records_are_rfc_8785_bytes(record):
    data = encode(record)
    assert data == rfc8785.dumps(json.loads(data))
    assert decode(data, Record, "it") == record


def test_every_character_is_spelled_as_rfc_8785_spells_it():
    text = "".join(chr(point) for point in range(0x110000) if not 0xD800 <= point <= 0xDFFF)
    assert encode(text) == rfc8785.dumps(text)


def corpus():
    """All but the group about a signed Agent Card, which is no part of RFC 8785."""
    groups = files("agent_evidence_vectors").joinpath("corpora/vectors-a2a-jcs-v01").glob("a[3-6]-*/*.json")
    vectors = [json.loads(path.read_text()) for path in sorted(groups)]
    assert len(vectors) == 53
    return vectors


def is_in_subset(value):
    """ASCII keys and safe integers, to which the next test holds everything that is signed."""
    if isinstance(value, dict):
        return all(key.isascii() and is_in_subset(inner) for key, inner in value.items())
    if isinstance(value, list):
        return all(map(is_in_subset, value))
    return not isinstance(value, float) and not (isinstance(value, int) and abs(value) >= 2**53)


@pytest.mark.parametrize(
    "vector", [each for each in corpus() if is_in_subset(each.get("input"))], ids=lambda v: v["id"]
)
def test_the_rfc_8785_corpus(vector):
    if vector["disposition"] == "MUST-ACCEPT":
        canonical = bytes.fromhex(vector["expected"]["canonical_utf8_hex"])
        assert encode(vector["input"]) == canonical
        assert decode(canonical, Any, "it") == vector["input"]
    else:
        with pytest.raises(BadEvidence):
            decode(vector["input_raw"].encode(), Any, "it")
        with pytest.raises(BadEvidence):
            parse(vector["input_raw"].encode(), "it")


@pytest.mark.parametrize("schema", [Record, Commitment, Seal, Leaf, LogProof, Succession, Effect, AuditRecord])
def test_nothing_signed_can_hold_what_the_rest_of_the_corpus_is_about(schema):
    pending, kinds = [msgspec.inspect.type_info(schema)], msgspec.inspect
    while pending:
        match kind := pending.pop():
            case kinds.StructType():
                assert all(field.encode_name.isascii() for field in kind.fields)
                pending += [field.type for field in kind.fields]
            case kinds.UnionType():
                pending += kind.types
            case kinds.TupleType():
                pending += kind.item_types
            case kinds.CollectionType():
                pending.append(kind.item_type)
            case kinds.IntType():
                assert kind.ge >= 0 and kind.le < 2**53
            case _:
                assert isinstance(kind, kinds.StrType | kinds.LiteralType | kinds.BoolType | kinds.NoneType)


@pytest.mark.parametrize(
    "data",
    [
        b'{"type":"file","size":1}',
        b'{"size":1, "type":"file"}',
        b'{"size":1,"size":1,"type":"file"}',
        b'{"size":0,"type":"file"}',
        b'{"size":1.0,"type":"file"}',
        b'{"size":9007199254740992,"type":"file"}',
        b'{"more":1,"type":"file"}',
        b'{"target":"\\u0041","type":"link"}',
        b'{"target":"\\ud800","type":"link"}',
        b'{"target":"\xff","type":"link"}',
        b"[" * 100_000,
    ],
    ids=range(11),
)
def test_other_spellings_are_refused(data):
    with pytest.raises(BadEvidence):
        decode(data, Entry, "it")


@given(st.binary().filter(lambda raw: b"\0" not in raw))
def test_any_name_can_be_spelled_and_read_back(raw):
    assert unspell(spell(raw)) == raw


@given(st.text().filter(lambda text: "\0" not in text))
def test_utf_8_is_spelled_as_itself(text):
    assert spell(text.encode()) == text


@pytest.mark.parametrize(
    "path",
    ["", ".", "..", "/a", "a/", "a//b", "a/./b", "a/../b", "a\0", "a\0002f", "\0c3\0a9", "x" * 256, "a/" * 128 + "a"],
    ids=repr,
)
def test_a_place_has_one_spelling_only(path):
    assert path_fault(path)
