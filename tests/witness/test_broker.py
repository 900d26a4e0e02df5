"""A real broker with real witnesses, and what a consumer makes of them."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.conftest import ORDINARY_UID
from tests.support.site import wait_for
from tests.support.witnesses import OurWitness, configure


def introduce(site, *witnesses, more="", operator="them.example"):
    for witness in witnesses:
        witness.add(site.json("key")["verifier_key"])
    configure(site, *(witness.setting(operator) for witness in witnesses), more=more)


def admit(site, store, bundle, *more, policy="", status=0):
    (site.out / "policy.toml").write_text(policy)
    return site("admit", bundle, "--store", store, "--policy", site.out / "policy.toml", *more, status=status).stderr


def status_of(site):
    return json.loads(site("broker", "status", "--json", status=None).stdout)


def test_two_of_two_cosign_and_both_refuse_a_fork(site, user_site, lite):
    ours = OurWitness(user_site)
    try:
        assert ours.home[1].stat().st_uid == ORDINARY_UID
        introduce(site, ours, lite)
        store, newcomer = site.store(), site.store("newcomer.db")
        site("broker", "stop")
        shutil.copytree(site.home, site.out / "earlier")
        site.run("echo 1 | observer write f", "--witnessed", "--bundle", honest := site.out / "honest")
        report = site.json("verify", honest, "--trust", site.trust())
        assert [(w["name"], w["is_independent"], w["commitment"] <= w["seal"]) for w in report["witnesses"]] == [
            ("ours.example/w", True, True),
            ("lite.example/w", True, True),
        ]
        assert not [limit for limit in report["limits"] if "witness" in limit]
        admit(site, store, honest, policy="independent_witnesses = 2\n[authority]\nwitnessed = true")

        site("broker", "stop")
        shutil.rmtree(site.home)
        (site.out / "earlier").rename(site.home)
        with site.client() as client:
            for _ in range(2):
                client.open(site.workspace).seal()
        site.run("true", "--bundle", forked := site.out / "forked")
        wait_for(lambda: all("forked" in witness["problem"] for witness in status_of(site)["witnesses"]))
        assert "forked" in admit(site, store, forked, status=1)
        assert "expected 2 witnesses to have cosigned the seal, but 0 did" in admit(site, newcomer, forked, status=3)
        assert "bad-proof" in [refusal["reason"] for refusal in ours.refusals()]
    finally:
        ours.stop()


def test_a_witness_that_is_down_holds_up_no_write_and_catches_up(site, ours):
    introduce(site, ours)
    store = site.store()
    ours.stop()
    assert "export it again later" in site.run("echo 1 | observer write f", "--bundle", site.out / "early").stderr
    assert ("unwitnessed" in site("log").stdout, site.json("show")["witnessing"]) == (True, "unwitnessed")
    assert site.json("verify", site.out / "early", "--trust", site.trust(), status=3)["verdict"] == "unwitnessed"
    assert "none from ours.example/w" in admit(site, store, site.out / "early", status=3)
    assert "refused" in status_of(site)["problems"][0]
    site("broker", "stop")
    ours.start()
    wait_for(lambda: site.json("show")["witnessing"] == "witnessed")
    assert status_of(site)["health"] == "ok"
    admit(site, store, site.export())


def test_where_witnessing_is_required_the_agent_does_not_start_without_it(site, ours):
    assert "has no witness" in site.run("true", "--witnessed", status=125).stderr
    introduce(site, ours, more="witness_seconds = 0.5")
    ours.process.send_signal(signal.SIGSTOP)
    refusal = site.run("echo started", "--witnessed", status=125)
    assert (refusal.stdout, "must cosign the commitment first" in refusal.stderr) == ("", True)
    site("open", "--witnessed", status=3)
    assert [summary["status"] for summary in site.json("log")] == ["incomplete"] * 2
    site.run("echo 1 | observer write f")


def test_a_quorum_needs_only_so_many_and_a_policy_can_ask_for_more(site, ours):
    silent = OurWitness(site, "silent.example/w")
    introduce(site, ours, silent, more="quorum = 1", operator="US.example ")
    silent.stop()
    site.run("true", "--witnessed")
    store, bundle = site.store(), site.export()
    report = site("verify", bundle, "--trust", site.trust()).stdout
    assert "shares the broker's operator" in report and "only independent witnesses can" in report
    assert "none from silent.example/w" in admit(site, store, bundle, policy="witness_quorum = 2", status=3)
    assert "expected 1 independent" in admit(site, store, bundle, policy="independent_witnesses = 1", status=3)
    admit(site, store, bundle)


def test_cosignatures_cannot_be_forged_moved_or_counted_twice(site, ours):
    introduce(site, ours)
    site.run("true", "--bundle", site.out / "first")
    site.run("true", "--witnessed", "--bundle", site.out / "second")
    trust, (first, second) = site.trust(), ((site.out / name).read_bytes().split(b"\n") for name in ("first", "second"))

    def verdict(cosigned, status):
        proof = json.dumps(
            json.loads(second[3]) | {"cosigned": cosigned}, sort_keys=True, separators=(",", ":"), ensure_ascii=False
        )
        (site.out / "altered").write_bytes(b"\n".join([*second[:3], proof.encode(), *second[4:]]))
        return site.json("verify", site.out / "altered", "--trust", trust, status=status)["blocks"]

    (*_, earlier), (commitment, seal) = (json.loads(lines[3])["cosigned"] for lines in (first, second))
    assert verdict([commitment, seal], 0) == []
    assert "cosigned the seal, but 0 did" in verdict([commitment], 3)[0]
    assert "the commitment before the seal" in verdict([seal], 3)[0]
    assert "is not valid" in verdict([commitment, seal | {"signatures": earlier["signatures"]}], 1)[0]
    assert "not part of" in verdict([commitment, earlier | {"size": seal["size"]}], 1)[0]
    pins = json.loads(trust.read_text())
    trust.write_text(json.dumps(pins | {"witnesses": pins["witnesses"] * 2, "quorum": 2}))
    assert "the same key" in site("verify", site.out / "second", "--trust", trust, status=2).stderr


def test_a_demand_for_witnessing_is_never_met_without_a_cosignature(site, ours):
    introduce(site, ours)
    store, trust, bundle = site.store(), site.trust(), site.out / "bundle"
    declaration = site.save("declaration.json", "declare", "--store", store, "--witnessed")
    site.run("true", "--witnessed", "--bundle", bundle)
    site.run("true", "--witnessed", "--declaration", declaration, "--bundle", declared := site.out / "declared")
    for path in (bundle, declared):
        lines = path.read_bytes().split(b"\n")
        proof = {name: value for name, value in json.loads(lines[3]).items() if name != "cosigned"}
        lines[3] = json.dumps(proof, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
        path.write_bytes(b"\n".join(lines))
    pins = json.loads(trust.read_text())
    del pins["quorum"]
    trust.write_text(json.dumps(pins))
    assert site.json("verify", bundle, "--trust", trust, status=3)["verdict"] == "unwitnessed"
    for change, message in (({"quorum": 0}, "expected 1 witnesses"), ({"witnesses": []}, "no witness is pinned")):
        trust.write_text(json.dumps(pins | change))
        assert message in admit(site, store, bundle, "--trust", trust, policy="authority.witnessed = true", status=3)
        assert message in admit(site, store, declared, "--trust", trust, status=3)
        assert "that it was witnessed" in str(site.json("verify", bundle, "--trust", trust)["not_checked"])


def test_another_process_does_the_networking_and_a_killed_courier_comes_back(site, ours):
    introduce(site, ours)
    site.run("true", "--witnessed")
    broker = site.broker_pid()
    (courier,) = (
        int(pid) for task in Path(f"/proc/{broker}/task").iterdir() for pid in (task / "children").read_text().split()
    )
    assert b"observer.courier" in Path(f"/proc/{courier}/cmdline").read_bytes()
    os.kill(courier, signal.SIGKILL)
    site.run("true", "--witnessed")


def test_a_rotated_key_is_cosigned_once_the_witness_has_its_handover(site, ours):
    ours.add(first := site.save("first.json", "trust"))
    configure(site, ours.setting("them"))
    site("broker", "rotate")
    wait_for(lambda: "does not know the log's key" in status_of(site)["witnesses"][0]["problem"])
    ours.add(site.trust())
    site.run("true", "--witnessed")
    assert "no handover" in site("witness", "add", first, *ours.home, status=1).stderr


def test_an_idle_broker_with_witnesses_still_exits(site, ours):
    introduce(site, ours)
    site.run("true", "--witnessed", env={"OBSERVER_IDLE_SECONDS": "0.3"})
    wait_for(lambda: not (site.home / "broker.sock").exists())


@pytest.mark.parametrize(
    ("text", "message"),
    [("quorum = 1", "only 0 witnesses"), ('witnesses = [{url = "http://127.0.0.1:1", key = "w"}]', "NAME+ID+KEY")],
)
def test_a_faulty_setting_is_named(site, text, message):
    site.home.mkdir(mode=0o700)
    (site.home / "broker.toml").write_text(text)
    assert message in site("trust", status=1).stderr


def test_the_history_probe(site):
    report = site.json("probe", "history")
    assert [report[name] for name in ("verdict", "tried", "accepted", "detected", "undecidable")] == [
        "passed",
        9,
        2,
        5,
        2,
    ]
    without, with_one = report["overhead"]["bundle_bytes"]
    assert with_one > without
    assert not list(Path(site.env["HOME"]).glob(".cache/observer/probes/*"))
