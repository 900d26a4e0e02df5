"""The store as a log, what follows an admission, and what only PostgreSQL can get wrong."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from observer import AdmissionPolicy, Gate, NotAdmitted, WrongCall
from observer.admission.postgresql import SCHEMA
from tests.consumer.relay import cutting_relay
from tests.consumer.steps import declared_run, policy, refusal, written
from tests.consumer.stores import PASSWORD, sql
from tests.support.site import OBSERVER, wait_for

both_stores = pytest.mark.usefixtures("either_store")


def lenient(site):
    return policy(site, "accept_unconfined = true")


def race(store, bundle):
    command = [sys.executable, Path(__file__).with_name("racers.py"), "32", store, bundle]
    return Counter(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def through(port, cluster, store):
    return store.replace(f":{cluster.port}/", f":{port}/") + "?sslmode=disable"


@both_stores
def test_of_32_racing_processes_one_admits(site, client):
    store = site.store()
    assert race(store, written(site, client, "a")) == {"admitted": 1, "refused": 31}
    assert len(Gate(store).admissions()) == 1


@pytest.mark.parametrize(
    ("cuts", "answers"),
    [
        (["before"] * 9, {"undecidable": 9, "admitted": 1, "refused": 22}),
        (["before"] * 9 + ["after"], {"undecidable": 10, "refused": 22}),
    ],
)
def test_a_race_with_connections_cut_in_mid_commit_admits_once(site, client, postgresql, cuts, answers):
    store = site.store()
    with cutting_relay(postgresql.port, cuts.copy()) as port:
        assert race(through(port, postgresql, store), written(site, client, "a")) == answers
    assert len(Gate(store).admissions()) == 1


@pytest.mark.parametrize(("cut", "status"), [("before", 1), ("after", 0)])
def test_a_cut_commit_is_undecidable_runs_nothing_and_status_tells(site, client, postgresql, cut, status):
    store, bundle = site.store(), written(site, client, "a")
    with cutting_relay(postgresql.port, [cut]) as port:
        options = ["--store", through(port, postgresql, store), *lenient(site)]
        assert "--status" in site("admit", bundle, *options, "--", "touch", "ran", status=3).stderr
    assert not (site.workspace / "ran").exists()
    site("admit", "--status", bundle, "--store", store, status=status)


def test_commits_are_synchronous_whatever_the_server_prefers(site, client, postgresql):
    store = site.store()
    assert sql(store, "SHOW synchronous_commit") == [("off",)]
    sql(store, f"ALTER TABLE {SCHEMA}.admissions ADD CHECK (current_setting('synchronous_commit') = 'on')")
    site("admit", written(site, client, "a"), "--store", store, *lenient(site))


def test_a_server_that_does_not_sync_admits_nothing(site, client, postgresql):
    def set_fsync(value):
        sql(postgresql.admin, f"ALTER SYSTEM SET fsync = {value}")
        sql(postgresql.admin, "SELECT pg_reload_conf()")
        wait_for(lambda: sql(postgresql.admin, "SHOW fsync") == [(value,)])

    store, bundle = site.store(), written(site, client, "a")
    set_fsync("off")
    try:
        assert "fsync off" in refusal(site, bundle, store, *lenient(site), status=3)
    finally:
        set_fsync("on")


def test_a_damaged_or_newer_postgresql_store_is_an_error(site, postgresql):
    store = site.store()
    assert "exists already" in site("admit", "--init", "--store", store, "--trust", site.trust(), status=2).stderr
    for damage, status, message in (
        (f"DELETE FROM {SCHEMA}.pins", 3, "damaged"),
        (f"UPDATE {SCHEMA}.format SET version = 2", 2, "format version 2"),
        (f"DROP TABLE {SCHEMA}.pins", 3, "damaged"),
    ):
        sql(store, damage)
        assert message in site("admit", "--list", "--store", store, status=status).stderr


def test_no_message_holds_the_password(site, postgresql):
    place = f"127.0.0.1:{postgresql.port}"
    for address, status in (
        (f"postgresql://gate:{PASSWORD}@{place}/missing", 3),
        (f"postgresql://gate:{PASSWORD}x@{place}/postgres", 3),
        (f"postgresql://gate@{place}/postgres?password={PASSWORD}", 2),
        (f"postgresql://gate:{PASSWORD}%zz@{place}/postgres", 2),
        (f"postgresql://gate:a@{PASSWORD}@{place}/postgres", 2),
        (f"postgresql://gate:a/{PASSWORD}@{place}/postgres", 2),
        (f"postgresql://gate@{place}/postgres?password=a&{PASSWORD}", 2),
        (f"postgresq://gate:{PASSWORD}@{place}/postgres", 2),
        (f"postgresql:/gate:{PASSWORD}@{place}/postgres", 2),
        (f"host=127.0.0.1 password={PASSWORD}", 2),
    ):
        result = site("admit", "--list", "--store", address, "--json", status=status)
        assert PASSWORD not in result.stdout + result.stderr


def test_without_psycopg_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "observer.admission.postgresql")
    with pytest.raises(WrongCall, match=re.escape("observer-broker[postgresql]")):
        Gate("postgresql:///store")


@both_stores
def test_several_bundles_are_admitted_all_or_none_and_listed(site, client):
    store, options = site.store(), lenient(site)
    a, b, c = (written(site, client, name) for name in "abc")
    site("admit", b, "--store", store, *options)
    assert "replay" in site("admit", a, b, c, "--store", store, *options, status=1).stderr
    site("admit", a, a, "--store", store, *options, status=2)
    site("admit", "--status", a, b, "--store", store, status=1)
    site("admit", c, a, "--store", store, *options)
    listed = site.json("admit", "--list", "--store", store)
    leaves = [(row["number"], row["commitment_index"], row["seal_index"]) for row in listed]
    assert leaves == [(1, 2, 3), (2, 4, 5), (3, 0, 1)]
    assert site.json("admit", "--status", b, listed[1]["interval"], a, "--store", store)["admissions"] == listed


@both_stores
def test_one_declaration_does_not_serve_two_bundles_of_one_call(site, client):
    store = site.store()
    declaration = site.save("declaration.json", "declare", "--store", store)
    for name in "ab":
        site("open", "--declaration", declaration)
        site("seal")
        site.export(name=name)
    assert "used up" in site("admit", "../a", "../b", "--store", store, *lenient(site), status=1).stderr
    assert Gate(store).admissions() == []


@both_stores
def test_a_command_runs_once_and_only_after_the_admission(site, client):
    store = site.store()
    a, b = (written(site, client, name) for name in "ab")
    options = ["--store", store, *lenient(site), "--"]
    assert "no program" in site("admit", a, *options, "no-such-program", status=2).stderr
    script = f'{OBSERVER} admit --status "$OBSERVER_ADMITTED" --store "$0" --json; exit 7'
    (seen,) = json.loads(site("admit", a, *options, "sh", "-c", script, store, status=7).stdout)["admissions"]
    assert (seen["has_command"], seen["exit_status"]) == (True, None)
    assert site("admit", a, *options, "echo", "again", status=1).stdout == ""
    assert "exited with 7" in site("admit", "--status", a, "--store", store).stdout
    site("admit", b, *options, "sh", "-c", "kill -9 $PPID", status=-9)
    assert "reported no end" in site("admit", "--status", b, "--store", store).stdout


@both_stores
def test_a_restored_copy_is_noticed_by_a_pin_or_a_newer_declaration(site, client):
    store, options = site.store(), lenient(site)
    restore, a = site.stores.back_up(store), written(site, client, "a")
    pin = site.json("admit", a, "--store", store, *options)["pin"]
    site("admit", "--list", "--store", store, "--pin", f"\ufeff{pin}\r\n")
    declared = declared_run(site, store, script="true")
    restore()
    assert "older copy" in refusal(site, a, store, *options, "--pin", pin, status=3)
    assert "older copy" in refusal(site, declared, store, *options, status=3)
    site("admit", declared, "--store", store, *policy(site, "accept_foreign_declarations = true"))
    assert "in its place" in refusal(site, a, store, *lenient(site), "--pin", pin, status=3)


@both_stores
def test_the_python_api(site):
    gate = Gate.create(site.location(), site.trust())
    (declaration := site.out / "declaration.json").write_text(gate.declare(scope=["src"]))
    site.host("mkdir src")
    bundle = site.bundle_of("echo > src/f", "--scope", "src", "--declaration", declaration)
    with pytest.raises(NotAdmitted) as refused:
        gate.admit(bundle, policy=AdmissionPolicy(forbidden=("f",)))
    assert [reason.partition(":")[0] for reason in refused.value.reasons] == ["forbidden"]
    assert gate.status(bundle) == [None]
    gate.finish(gate.admit(bundle, has_command=True), 0)
    assert [admission.exit_status for admission in gate.status(bundle)] == [0]


def test_the_guide_s_workflow_passes_actionlint(checker):
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/ci.md").read_text(), re.DOTALL)
    subprocess.run([checker("actionlint"), "-"], input=workflow, text=True, check=True)
