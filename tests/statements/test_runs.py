"""Real runs through the installed command, judged by other people's tools."""

import json
import subprocess
from codecs import BOM_UTF8
from http.server import BaseHTTPRequestHandler

import pytest
import trio
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from isolation.profiles import shipped_profiles
from journal import clock
from journal.statements.effect import PREDICATE_TYPE
from journal.statements.ticks import tick_after
from observer import AsyncClient, WrongCall
from tests.statements.judges import decisions, valid_effect, valid_records, verify
from tests.support.reference import root_of
from tests.support.site import wait_for
from tests.support.web import serving


def effect_of(site, tier, *interval):
    path = site.export(*interval, "--format", "observed-effect", name="effect.json")
    return valid_effect(path.read_bytes(), site.json("key")["hex"], tier)


def records_of(site):
    path = site.export("--format", "audit-record", name="records.jsonl")
    return valid_records(path.read_bytes(), site.json("key")["hex"])


def test_an_attested_run_is_authoritative_to_everyone(site, checker):
    (site.workspace / "given").write_text("text")
    site.agent("cat given > copy; mv copy moved; ! touch no", "--attest", "--deny", "no")
    effect, path, key = effect_of(site, "authoritative"), site.out / "effect.json", site.json("key")
    assert effect["interval"]["afterRoot"] == root_of(site.workspace)
    assert [row["path"] for row in effect["reads"]] == [f"{site.workspace}/given"]
    assert effect["writes"][-1]["path"] == f"{site.workspace}/moved"

    public = SSlibKey(key["id"], "ed25519", "ed25519", {"public": key["hex"]})
    assert list(Envelope.from_dict(json.loads(path.read_text())).verify([public], 1)) == [key["id"]]

    def cosign(root):
        options = ["--key", site.save("key.pem", "key"), "--insecure-ignore-tlog", "--type", PREDICATE_TYPE]
        subject = ["--digest", root, "--digestAlg", "sha256"]
        command = [checker("cosign"), "verify-blob-attestation", *options, "--signature", path, *subject]
        return subprocess.run(command, env=site.env, capture_output=True, text=True, check=False)

    assert (result := cosign(root_of(site.workspace))).returncode == 0, result.stderr
    assert cosign(effect["interval"]["beforeRoot"]).returncode != 0

    assert ("deny", "write", "agree") in decisions(records_of(site))
    trust = site.trust()
    assert site("verify", "-", "--trust", trust, stdin=path.read_bytes()).stdout.startswith("valid: authoritative")
    assert "--trust" in site("verify", site.export(), "--key", key["hex"], status=2).stderr
    site("broker", "rotate")
    assert any("retired" in line for line in verify(path, "--trust", site.trust())[1]["not_checked"])


def test_an_outside_change_makes_a_run_voluntary(site):
    with site.shell("--attest") as ask:
        ask("echo mine > mine")
        (site.workspace / "theirs").write_text("theirs")
    assert f"{site.workspace}/theirs" in effect_of(site, "voluntary")["observation"]["coverage"]["gaps"]


def test_an_unconfined_client_is_voluntary(site, client):
    with client.open(site.workspace) as interval:
        interval.write("a", b"1")
        assert "still open" in site("export", "--format", "audit-record", "-o", "-", status=1).stderr
        tick = tick_after(clock.now())
        wait_for(lambda: clock.now() >= tick)
    key, effect, records = site.json("key")["hex"], bytearray(), bytearray()
    client.export(effect.extend, site.workspace, format="observed-effect")
    assert valid_effect(bytes(effect), key, "voluntary")["observation"]["vantage"] == "peer"

    async def export():
        async with AsyncClient() as other:
            await other.export(records.extend, site.workspace, format="audit-record")

    trio.run(export)
    assert valid_records(bytes(records), key)[0]["posture"]["observed"] == "unsafe_bypass_egress"
    with pytest.raises(WrongCall, match="bundle"):
        client.export(effect.extend, site.workspace, format="audit-record", contents=True)


def test_each_workspace_of_a_run_has_its_statement(site):
    (other := site.out / "other").mkdir()
    site.agent(f"echo 1 > a; echo 2 > {other}/b", "--attest", "--share", other)
    assert effect_of(site, "authoritative")["pathScope"] == [f"{site.workspace}/"]
    assert effect_of(site, "authoritative", "-C", other)["pathScope"] == [f"{other}/"]
    second = site.json("show")["shared"][0]["id"]
    assert second[:12] in site("export", "--format", "observed-effect", "-o", "-").stderr
    records = records_of(site)
    assert {each["resource"]["id"] for each in records} == {f"{site.workspace}/a", f"{other}/b"}
    assert len({each["correlation"]["id"] for each in records}) == 1


def test_connections_have_audit_records(site):
    with serving(BaseHTTPRequestHandler, "127.0.0.2") as allowed, serving(BaseHTTPRequestHandler, "127.0.0.3") as other:
        site.run(f"curl -s http://{allowed.place}; curl -s http://{other.place}", "--allow-host", allowed.place)
    assert [(each["decision"]["reported"], each["resource"]["id"]) for each in records_of(site)] == [
        ("permit", f"tcp://{allowed.place}"),
        ("deny", f"tcp://{other.place}"),
    ]
    saved = site.out / "records.jsonl"
    saved.write_bytes(BOM_UTF8 + saved.read_bytes().replace(b"\n", b"\r\n"))
    status, result = verify(saved, "--trust", site.trust())
    assert (status, result["permitted"], result["denied"]) == (0, 1, 1)


def test_a_refused_export_leaves_no_file(site):
    site.run("true")
    for form, message in (("observed-effect", "no Observed Effect statement"), ("audit-record", "nothing was asked")):
        assert message in site("export", "--format", form, "-o", site.out / "statement", status=1).stderr
    assert not list(site.out.glob("*statement*"))


def test_the_flag_the_settings_and_the_profile_turn_attesting_on(site):
    def attests(*options):
        return bool(json.loads(site("run", "--dry-run", "--json", *options, "--", "true").stdout)["attest"])

    assert all(profile.attest for profile in shipped_profiles().values())
    assert [attests(), attests("--profile", "codex"), attests("--profile", "codex", "--no-attest")] == [
        False,
        True,
        False,
    ]
    (site.workspace / "observer.toml").write_text("attest = false")
    assert attests("--attest")
    (site.workspace / "observer.toml").write_text("attest = true")
    assert attests()
