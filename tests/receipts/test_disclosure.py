"""Concealed commands: nowhere in the clear, and opened only by the forensic private key."""

import json
from codecs import BOM_UTF8
from hashlib import sha256

import msgspec
import obsigna
import pytest
import rfc8785
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from obsigna.receipt.disclosure import decrypt_disclosure, encrypt_disclosure, generate_forensic_key_pair

from broker.daemon.configuration import read_configuration
from journal.concealing import conceal
from journal.errors import WrongCall
from tests.receipts.judges import as_lines, foreign_chain, holding


def test_obsigna_opens_our_disclosure_with_our_key_file(story):
    action = json.loads(story.receipts.read_bytes().splitlines()[0])["credentialSubject"]["action"]
    parameters = decrypt_disclosure(action["parameters_disclosure"], story.private.read_bytes())
    assert parameters["command"] == story.command
    assert action["parameters_hash"] == f"sha256:{sha256(rfc8785.dumps(parameters)).hexdigest()}"
    assert action["parameters_disclosure"]["recipients"][0]["kid"] == story.made["fingerprint"]
    assert story.private.stat().st_mode & 0o777 == 0o600


def test_the_command_is_nowhere_in_the_clear_and_disclose_finds_it(story):
    site, interval = story.site, story.shown["id"]
    bundle = site.export(interval, "--contents")
    exports = [site.export(interval, "--format", form, name=form) for form in ("audit-record", "monitor-coverage")]
    assert holding(story.secret, *site.home.rglob("*"), bundle, story.receipts, *exports) == []
    assert story.secret not in json.dumps(story.shown)

    # These need no broker.
    for source in (bundle, story.receipts):
        opened = site.json("disclose", source, "--key", story.private, env={"OBSERVER_SOCKET": str(site.out / "none")})
        assert [each["parameters"]["command"] for each in opened["values"]] == [story.command]
    printed = site("disclose", interval[:8], "--key", story.private).stdout
    assert f"{story.secret}\\x1b[2J" in printed
    assert printed.count("\n") == 2


def test_each_value_in_any_json_gets_its_own_answer(story):
    pair, stranger = generate_forensic_key_pair(), generate_forensic_key_pair()
    (key := story.site.out / "obsigna.key").write_bytes(pair.private_key)
    good, other, bare = (
        msgspec.to_builtins(conceal({"input": "ls"}, public)) for public in (pair.public_key, stranger.public_key, None)
    )
    damaged = good | {"envelope": good["envelope"] | {"ct": good["envelope"]["ct"][::-1]}}
    notes = {"ns": 2**63, "notes": [{"input": each} for each in (good, other, bare, damaged, good | bare)]}
    parameters = {"path": "é", "n": 1e30}
    action = {
        "parameters_hash": f"sha256:{sha256(rfc8785.dumps(parameters)).hexdigest()}",
        "parameters_disclosure": encrypt_disclosure(parameters, pair.public_key, "did:key:z6Mk#enc-1"),
    }
    text = (
        json.dumps(notes, indent=1)
        + "\n"
        + as_lines(foreign_chain(obsigna.generate_key_pair(), length=1, action=action))
    )
    saved = BOM_UTF8 + text.replace("\n", "\r\n").encode()
    values = story.site.json("disclose", "-", "--key", key, stdin=saved, status=1)["values"]
    assert [each["state"] for each in values] == ["opened", "other-key", "no-envelope", "damaged", "mismatch", "opened"]
    assert ["parameters" in each for each in values] == [True, False, False, False, False, True]
    assert (values[0]["place"], values[0]["parameters"]["input"]) == ("value 1 .notes[0].input", "ls")
    assert values[-1]["parameters"] == parameters


def test_a_mistake_gets_its_message(story):
    site, key = story.site, ("--key", story.private)
    assert "is the public one" in site("disclose", story.receipts, "--key", story.made["public"], status=1).stdout
    assert "no concealed value" in site("disclose", "-", *key, stdin=b"{}", status=1).stderr
    assert "value 2" in site("disclose", "-", *key, stdin=b"{}\n{", status=1).stderr
    assert "neither a file" in site("disclose", "missing.json", *key, status=2).stderr
    assert "never replaced" in site("disclose", "--new-key", story.private, status=2).stderr
    assert "state folder" in site("disclose", "--new-key", site.home / "key", status=2).stderr


def test_the_broker_takes_only_a_public_key(story, tmp_path):
    def configured(content):
        (tmp_path / "key").write_bytes(content)
        (tmp_path / "broker.toml").write_text("forensic_public_key = 'key'")
        return read_configuration(str(tmp_path / "broker.toml")).forensic_key

    private, pem = X25519PrivateKey.generate(), serialization.Encoding.PEM
    public = private.public_key().public_bytes_raw()
    as_pem = private.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    for content in (public, public.hex().encode() + b"\n", BOM_UTF8 + as_pem.replace(b"\n", b"\r\n")):
        assert configured(content) == public
    for pair in (generate_forensic_key_pair() for _ in range(50)):
        assert configured(pair.public_key) == pair.public_key

    private_pem = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for content, fault in (
        (story.private.read_bytes(), "must never hold"),
        (private_pem, "is a private key"),
        (bytes(32), "no X25519 public key"),
        (story.pem.read_bytes(), "no forensic key"),
        (b"", "no forensic key"),
    ):
        with pytest.raises(WrongCall, match=fault):
            configured(content)
    (tmp_path / "key.pub").write_bytes(public)
    with pytest.raises(WrongCall, match="is a private key"):
        configured(private.private_bytes_raw())
