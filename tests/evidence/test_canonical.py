import json

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from journal.canonical import decode, encode
from journal.entries import Change, Entry
from journal.errors import BadEvidence
from journal.paths import path_fault, spell, unspell
from journal.records import Asked, Peer, Record, Request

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
