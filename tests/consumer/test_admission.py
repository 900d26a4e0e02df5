import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from journal.errors import BadEvidence
from journal.files import read_json
from journal.log.heads import RECENT_LEAVES, Trust
from observer.admission.api import open_store
from observer.admission.documents import AdmissionPolicy
from tests.consumer.steps import WORK, declared_run, policy, refusal
from tests.consumer.stores import contents_of
from tests.support.admitting import admit

both_stores = pytest.mark.usefixtures("either_store")


@both_stores
def test_an_interval_is_admitted_once(site):
    store = site.store()
    bundle = declared_run(site, store, ["--read-only", "--scope", "src", "--", "sh"], ["--scope", "src"])
    site("broker", "stop")
    assert site.json("admit", bundle, "--store", store)["verdict"] == "admitted"
    assert not (site.home / "broker.sock").exists()
    assert "replay" in refusal(site, bundle, store)
    assert "replay" in refusal(site, site.export("--contents", name="again"), store, *policy(site))


WRONG_AUTHORITIES = [
    (["--scope", "src"], [], "scope"),
    (["--scope", "src"], ["--scope", "src-old"], "scope"),
    (["--deny", "*.key"], [], "deny"),
    (["--deny", "*.key"], ["--deny", "*.key", "--allow", "*"], "allow"),
    (["--name", "one"], ["--name", "other"], "name"),
    (["--max-bytes", "1K"], ["--max-bytes", "2K"], "max_bytes"),
    (["--lifetime", "1h"], [], "lifetime"),
    (["--operations", "write"], [], "operations"),
    (["--env", "LANG"], ["--env", "PATH"], "variables"),
    (["--read", "/usr/share"], ["--read", "/usr"], "read"),
    (["--", "true"], [], "executable"),
    (["--hide", ".env"], [], "hide"),
    (["--allow-host", "a.example"], ["--allow-host", "b.example"], "hosts"),
    (["--network", "none"], ["--forward", "9"], "network"),
    ([], ["--network", "open"], "network"),
]


@both_stores
def test_the_wrong_authority_is_refused(site):
    store = site.store()
    for declared, given, rule in WRONG_AUTHORITIES:
        assert f"{rule}: expected" in refusal(site, declared_run(site, store, declared, given, "true"), store)


@both_stores
def test_a_narrower_authority_is_admitted(site):
    store = site.store()
    given = ["--scope", "src/a", "--max-bytes", "1K", "--deny", "b", "--deny", "c"]
    site(
        "admit",
        declared_run(site, store, ["--scope", "src", "--max-bytes", "1M", "--deny", "b"], given),
        "--store",
        store,
    )


@both_stores
def test_the_wrong_key_is_refused(site, tmp_path):
    (tmp_path / "other").mkdir()
    other = type(site)(tmp_path / "other")
    other.stores = site.stores
    foreign = other.store()
    other.close()
    site.run("true")
    assert "trusted keys" in refusal(site, site.export(), foreign, *policy(site))
    assert "trusted keys" in site("verify", site.export(), "--trust", other.out / "trust.json", status=1).stdout
    assert "pins the keys" in refusal(site, site.export(), foreign, "--trust", site.trust(), *policy(site), status=2)


@both_stores
def test_every_record_altered_dropped_repeated_or_reordered_is_refused(site):
    site.run(WORK)
    lines = site.export().read_bytes().splitlines(keepends=True)
    trust = read_json(site.trust(), Trust, "trust file")
    first = len(lines) - 4
    assert [json.loads(line)["seq"] for line in lines[first:]] == [0, 1, 2, 3]
    spoiled = []
    for at in range(first, len(lines)):
        for old, new in ((b'"time":"2', b'"time":"1'), (b'"path":"', b'"path":"x'), (b'"pid":', b'"pid":1')):
            spoiled.append([*lines[:at], lines[at].replace(old, new), *lines[at + 1 :]])
        spoiled += [lines[:at] + lines[at + 1 :], lines[: at + 1] + lines[at:]]
        for other in range(first, at):
            spoiled.append(swapped := lines.copy())
            swapped[at], swapped[other] = lines[other], lines[at]
    store = open_store(location := site.location())
    store.create(trust)
    before = contents_of(location)
    for bundle in spoiled:
        with pytest.raises(BadEvidence):
            admit(bundle, store, AdmissionPolicy())
    assert contents_of(location) == before
    assert admit(lines, store, AdmissionPolicy()).seal.tally.counts.attempted == 4


@pytest.mark.parametrize("dropped", [1, 2, 4])
def test_j6_a_bundle_without_its_last_records_is_refused(site, dropped):
    site.run(WORK)
    bundle = site.export()
    bundle.write_bytes(b"".join(bundle.read_bytes().splitlines(keepends=True)[:-dropped]))
    assert "ends before record" in site("verify", bundle, "--trust", site.trust(), status=1).stdout


@both_stores
def test_j7_of_racing_admissions_one_succeeds_and_a_missing_store_is_an_error(site):
    store, racers = site.store(), 3
    bundle = declared_run(site, store).read_bytes()
    racing = [site.start("admit", "-", "--store", store) for _ in range(racers)]
    # More than a pipe holds, so each has read the store and is verifying before any can finish.
    for racer in racing:
        racer.stdin.write(bundle + b"\n" * 100_000)
        racer.stdin.flush()
    for racer in racing:
        racer.stdin.close()
    assert sorted(racer.wait() for racer in racing) == [0] + [1] * (racers - 1)
    site.stores.move_away(store)
    assert "no store" in site("admit", site.out / "bundle", "--store", store, status=2).stderr
    assert contents_of(store) is None


@pytest.mark.parametrize("damage", ["empty", "rubbish", "cut", "foreign", "index"])
def test_a_damaged_store_is_an_error_and_never_a_fresh_start(site, damage):
    store = site.store()
    bundle = declared_run(site, store, script="true")
    interval = site.json("admit", bundle, "--store", store)["interval"].encode()
    whole = store.read_bytes()
    if damage == "foreign":
        store.unlink()
        with closing(sqlite3.connect(store)) as db:
            db.execute("CREATE TABLE other (a)")
    else:
        start, _, end = whole.rpartition(interval)
        damaged = {"empty": b"", "rubbish": b"x" * 9000, "cut": whole[:-5000], "index": start + b"0" * 32 + end}
        store.write_bytes(damaged[damage])
    assert "damaged" in refusal(site, bundle, store, *policy(site), status=3)
    assert "exists already" in site("admit", "--init", "--store", store, "--trust", site.trust(), status=2).stderr


@both_stores
def test_a_declaration_or_a_policy_is_needed_and_a_declaration_serves_once(site):
    store, elsewhere = site.store(), site.store("elsewhere.db")
    bundle = declared_run(site, store, script="true")
    assert "did not make" in refusal(site, bundle, elsewhere)
    site("admit", bundle, "--store", store)
    site.run("true", "--declaration", site.out / "bundle.json")
    assert "used up" in refusal(site, site.export(), store)
    site.run("true")
    assert "answers none" in refusal(site, site.export(), store)
    assert "scope" in refusal(site, site.export(), store, *policy(site, "[authority]\nscope = ['src']"))
    site("admit", site.export(), "--store", store, *policy(site, "[authority]\nscope = ['./']"))


@pytest.mark.parametrize(
    ("flaw", "rule", "tolerance"),
    [
        ("gap", "gaps: outside-change", 'accept_gaps = ["outside-change", "outside-touch"]'),
        ("unconfined", "confinement", "accept_unconfined = true"),
        ("incomplete", "status", 'accept_incomplete = true\naccept_gaps = ["crash"]'),
    ],
)
@both_stores
def test_by_default_only_a_complete_confined_interval_with_no_gap_is_admitted(site, flaw, rule, tolerance):
    store = site.store()
    if flaw == "unconfined":
        site("open")
        site("seal")
    else:
        with site.held_run():
            site.host("echo 1 > f") if flaw == "gap" else site.kill_broker()
    assert rule in refusal(site, site.export(), store, *policy(site))
    site("admit", site.export(), "--store", store, *policy(site, tolerance))


@both_stores
def test_intervals_can_be_admitted_out_of_order(site):
    store = site.store()
    bundles = [declared_run(site, store, script="true", name=name) for name in "abc"]
    assert [site("admit", bundles[n], "--store", store).returncode for n in (2, 0, 1)] == [0, 0, 0]


@both_stores
def test_a_broker_that_was_rolled_back_is_caught(site):
    store = site.store()
    site("broker", "stop")
    shutil.copytree(site.home, site.out / "backup")
    site("admit", declared_run(site, store, script="true"), "--store", store)
    site("broker", "stop")
    shutil.rmtree(site.home)
    (site.out / "backup").rename(site.home)
    for _ in ("at the same size", "once it has grown past"):
        assert "forked" in refusal(site, declared_run(site, store, script="true"), store)


@both_stores
def test_a_head_that_is_too_far_back_needs_a_proof(site, client):
    site.run("true")
    store, declaring = site.store(), site.store("declaring.db")
    declaration = site.save("declaration.json", "declare", "--store", declaring)
    for _ in range(RECENT_LEAVES // 2):
        client.open(site.workspace).seal()
    site.run("true")
    assert "--since 2" in refusal(site, site.export(), store, *policy(site), status=3)
    site("admit", site.export("--since", "2"), "--store", store, *policy(site))
    site.run("true", "--declaration", declaration)
    site("admit", site.export(), "--store", declaring)


@both_stores
def test_files_read_the_same_with_a_bom_crlf_and_indentation(site):
    def resaved(path):
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        return path

    store = site.location()
    site("admit", "--init", "--store", store, "--trust", resaved(site.trust()))
    site.run("true", "--declaration", resaved(site.save("d.json", "declare", "--store", store)))
    site("admit", site.export(), "--store", store, *policy(site, "\ufeffaccept_gaps = []\r\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("accept_gap = []", "unknown field `accept_gap`"),
        ("accept_gaps = ['x']", "accept_gaps[0]"),
        ("=", "line 1"),
        ("forbidden = ['../x']", "`forbidden`"),
        ("scope = []", "empty scope"),
    ],
)
def test_a_faulty_policy_names_its_fault(site, text, message):
    assert message in refusal(site, "bundle", site.store(), *policy(site, text), status=2)


@both_stores
def test_the_flags_of_a_run_declare_that_run_with_its_profile(site):
    store, flags = site.store(), ["--profile", "claude", "--allow-host", "a.example", "--env", "LANG"]
    site("admit", declared_run(site, store, flags, flags, "true"), "--store", store)


@both_stores
def test_a_declared_scope_covers_no_shared_folder(site):
    store = site.store()
    declaration = site.save("declaration.json", "declare", "--store", store, "--scope", "src")
    site.host("mkdir ../vault")
    site.agent("echo > ../vault/f", "--scope", "src", "--share", "../vault", "--declaration", declaration)
    assert "which no `share` names" in refusal(site, site.export(), store)
