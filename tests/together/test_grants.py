import json
import os
import time
from datetime import datetime

import msgspec
import pytest

from journal import mandates
from journal.canonical import encode
from journal.grant_claims import BrokenGrant, GrantClaims
from journal.intervals import Commitment
from journal.records import Record
from tests.support.site import wait_for


def grant(site, *terms, name="grant.json", **options):
    site("grant", *terms, "-o", site.out / name, **options)
    return site.out / name


def terms_of(path):
    return json.loads(path.read_text())["grant"]


def reasons(site):
    return [reason for reason, _ in site.denials()]


def refused_at_launch(site, path):
    """The agent never starts, and the reason is recorded with the grant's id."""
    assert site.agent("echo started", "--grant", path, status=125).stdout == ""
    (row,) = site.json("show")["changes"]
    assert (row["outcome"], row["under"]) == ("denied", [{"grant": terms_of(path)["id"]}])
    return row["reason"]


def test_records_name_their_grant_and_verify_gives_a_row_for_each_claim(either_site):
    site = either_site
    site.host("mkdir docs src")
    mandate = grant(site, "--path", "docs", "--operations", "write,rename", "--max-file-bytes", "10")
    script = """
        echo 1 >docs/t; mv docs/t docs/a
        ! echo 1 >src/a; ! rm docs/a; ! mv docs/a src/a; ! echo 1 | observer write src/b
        ! echo more than ten bytes | observer write docs/b; ! echo more than ten bytes >docs/a
    """
    site.agent(script, "--grant", mandate)
    assert site.host("find docs src -type f; cat docs/a") == "docs/a\n1\n"
    assert reasons(site) == ["grant-mismatch"] * 4 + ["grant-cap"] * 2
    name = terms_of(mandate)["id"]
    accepted = [row["under"] for row in site.json("show")["changes"] if row["outcome"] == "accepted"]
    assert accepted == [[{"grant": name, "scopes": [scope]}] for scope in ("write:docs", "rename:docs")]
    rows = {row["claim"]: row["result"] for row in site.verify()["claims"]}
    unused = {"single-use", "exact", "total-cap"}
    assert len(rows) == 11
    assert rows == {claim: "not exercised" if claim in unused else "pass" for claim in rows}


def test_revocation_and_expiry_bite_in_mid_run(site):
    revoked = grant(site)
    with site.shell("--grant", revoked) as agent:
        assert agent("exec 3>>log; echo 1 >&3; sync log") == ""
        site("grant", "--revoke", terms_of(revoked)["id"][:8])
        for change in ("echo 2 >f", "/bin/echo 2 >&3", "mkdir d", "echo 2 | observer write f", "observer run -- true"):
            assert "denied" in agent(change)
    assert (agent.status, set(reasons(site)), site.host("ls; cat log")) == (0, {"grant-revoked"}, "log\n1\n")
    assert site.verify()["status"] == "complete"
    assert refused_at_launch(site, revoked) == "grant-revoked"

    brief = grant(site, "--lifetime", "2s", name="brief.json")
    site("open", "--grant", brief)
    site("write", "early")
    wait_for(lambda: time.time() > datetime.fromisoformat(terms_of(brief)["expires"]).timestamp())
    assert "expired" in site("write", "late", status=1).stderr
    site("seal")
    assert reasons(site) == ["grant-expired"]
    assert refused_at_launch(site, brief) == "grant-expired"
    assert [each["revoked"] for each in site.json("grant", "--list")] == [True]
    site("fsck")


def test_a_single_use_grant_for_one_content_allows_just_that(site):
    (site.out / "wanted").write_text("approved\n")
    mandate = grant(site, "--single-use", "--exact", "release", site.out / "wanted")
    script = """
        ! echo approved >other; ! echo evil | observer write release; ! echo evil | cp /dev/stdin release
        echo approved >release
        ! echo approved >release
    """
    site.agent(script, "--grant", mandate)
    assert reasons(site) == ["grant-mismatch"] * 3 + ["grant-reused"]
    assert site.host("ls; cat release") == "release\napproved\n"
    assert {row["claim"]: row["result"] for row in site.verify()["claims"]}["exact"] == "pass"
    assert refused_at_launch(site, mandate) == "grant-reused"


def test_a_total_holds_across_delegates_runs_and_a_killed_broker(site):
    mandate = grant(site, "--max-bytes", "10")
    site.agent("printf 123 >a; observer run -- sh -c 'printf 123 >b'", "--grant", mandate)
    with site.client() as client:
        client.open(site.workspace, grants=[mandate]).write("c", b"123")
    site.kill_broker()
    site("seal", status=3)
    site.agent("! observer run -- sh -c 'printf 12 | observer write d'; printf 1 >e", "--grant", mandate)
    assert [row["reason"] for row in site.json("show")["changes"] if "reason" in row] == ["grant-cap"]
    assert site.host("ls") == "a\nb\nc\ne\n"
    assert [each["bytes_written"] for each in site.json("grant", "--list")] == [10]
    assert {row["claim"]: row["result"] for row in site.verify()["claims"]}["total-cap"] == "pass"


def test_a_grant_that_is_not_for_this_run_opens_nothing(site):
    (elsewhere := site.out / "elsewhere").mkdir()
    foreign = grant(site, name="foreign.json", cwd=elsewhere)
    assert refused_at_launch(site, foreign) == "grant-mismatch"
    assert refused_at_launch(site, grant(site, "--not-before", "2999-01-01")) == "grant-expired"
    altered = json.loads(grant(site, "--max-bytes", "1").read_text())
    altered["grant"]["max_bytes"] = 1000
    (site.out / "altered.json").write_text(json.dumps(altered))
    assert refused_at_launch(site, site.out / "altered.json") == "grant-mismatch"

    # Saved again by an editor, it is the same grant. What it does not cover cannot be changed.
    foreign.write_bytes(b"\xef\xbb\xbf" + foreign.read_bytes().replace(b"\n", b"\r\n"))
    site.agent(f"echo 1 >{elsewhere}/f; ! echo 1 >f", "--share", elsewhere, "--grant", foreign)
    assert (reasons(site), (elsewhere / "f").read_text()) == (["operation"], "1\n")


def test_a_consumer_can_demand_a_grant(site):
    mandate, policy = grant(site), site.out / "demand.toml"
    policy.write_text(f'[authority]\ngranted_by = {os.geteuid()}\ngrants = ["{terms_of(mandate)["id"]}"]\n')
    store = site.store()
    site.agent("echo 1 >f")
    refusal = site("admit", site.export(), "--store", store, "--policy", policy, status=1).stderr
    assert "grants: expected" in refusal
    assert "granted_by: expected" in refusal
    site.agent("echo 2 >f", "--grant", mandate)
    site("admit", site.export(), "--store", store, "--policy", policy)


def test_the_verifier_fails_each_claim_that_a_broker_did_not_enforce(site):
    mandate = grant(site)
    site.run("echo 12345 | observer write f; echo 12345 | observer write f", "--grant", mandate)
    lines = site.export().read_bytes().splitlines()
    honest = json.loads(lines[1])["body"]
    records = [msgspec.json.decode(line, type=Record) for line in lines[-2:]]
    keys = {honest["authority"]["mandates"][0]["signed"]["key"]: bytes.fromhex(site.json("key")["hex"])}

    def failures(terms, **state):
        commitment = json.loads(json.dumps(honest))
        commitment["authority"]["mandates"][0]["signed"]["grant"].update(terms)
        commitment["authority"]["mandates"][0].update(state)
        claims = GrantClaims(msgspec.json.decode(encode(commitment), type=Commitment), keys)
        for record in records:
            claims.follow(record)
        with pytest.raises(BrokenGrant) as broken:
            claims.rows()
        return {row.claim for row in broken.value.claims if row.result == "fail"}

    stricter = {
        "principal": {"principal": 7},
        "workspace": {"workspace": "/other"},
        "validity": {"expires": records[1].time},
        "single-use": {"single_use": True},
        "operations": {"operations": ["remove"]},
        "paths": {"paths": ["docs"]},
        "exact": {"exact": {"path": "f", "sha256": "0" * 64}},
        "write-cap": {"max_file_bytes": 5},
        "total-cap": {"max_bytes": 11},
    }
    assert {*stricter, "signature", "revocation"} == set(mandates.Claim.__args__)
    for claim, terms in stricter.items():
        assert failures(terms) == {"signature", claim}
    assert failures({}, revoked=True) == {"revocation"}
