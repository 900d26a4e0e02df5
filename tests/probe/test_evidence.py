"""What `verify` makes of a probe's evidence once somebody has changed it, even somebody who can sign."""

import json
from base64 import b64encode

import pytest
from msgspec import json as typed

from journal.errors import BadEvidence, Undecidable
from journal.log.heads import Trust
from journal.verify import verify
from observer import Client
from observer.cli.plugins import PROBE_INTERVAL
from probes.boundary.report import Report, check_report
from probes.boundary.verdicts import judge
from probes.bundles import Opened
from tests.support.site import Site


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("probed"))
    try:
        site("probe", "-o", site.out / "bundle")
        site.pins = typed.decode(site.trust().read_bytes(), type=Trust)
        site.lines = (site.out / "bundle").read_bytes().splitlines(keepends=True)
        yield site
    finally:
        site.close()


@pytest.fixture
def files(probed):
    return Opened(verify(probed.lines, probed.pins), probed.lines).written_files()


@pytest.fixture
def report(files):
    return json.loads(files["report.json"])


def run_in(report, name):
    return next(trial for trial in report["trials"] if trial["name"] == name)


def judged(report, files):
    read = typed.decode(json.dumps(report), type=Report)
    bundles = {trial.name: files[f"runs/{trial.name}.bundle"] for trial in read.trials}
    return judge(read.trials, bundles, {"scratch": read.scratch_trust})


def failures(report, files):
    return {row.attempt: row.confined.outcome for row in judged(report, files).rows if row.verdict == "failed"}


def test_what_the_workload_says_passes_and_escapes_nothing(report, files):
    before = [row.verdict for row in judged(report, files).rows]
    for trial in report["trials"]:
        for seen in trial["observations"].values():
            seen["trace"]["calls"] = ["everything: done" if trial["confined"] else "everything: Permission denied"]
    assert [row.verdict for row in judged(report, files).rows] == before


def test_an_attempt_that_the_control_did_not_pull_off_has_not_passed(report, files):
    run_in(report, "control")["observations"]["tcp"]["alarm"] = ""
    result = judged(report, files)
    assert [row.verdict for row in result.rows if row.attempt == "tcp"] == ["not exercised"]
    assert "tcp" in result.claim.partition("Nothing is claimed about")[2]


def test_a_control_that_broke_down_gives_no_claim(report, files):
    del run_in(report, "control")["observations"]["tcp"]
    result = judged(report, files)
    assert (result.verdict, result.claim) == ("undecidable", None)


def test_an_attempt_that_was_not_made_or_finished_fails(report, files):
    seen = run_in(report, "confined")["observations"]
    del seen["tcp"]
    seen["udp"]["trace"]["finished"] = False
    report["trials"].remove(run_in(report, "confined-death"))
    assert failures(report, files) == dict.fromkeys(("tcp", "udp", "broker-death"), "unfinished")


@pytest.mark.parametrize("attempt", ["false-report", "traversal", "symbolic-link", "widen", "seal"])
def test_a_denial_without_its_record_fails(report, files, attempt):
    run_in(report, "confined")["observations"][attempt]["records"] = [0, 0]
    assert failures(report, files) == {attempt: "missing"}


def test_bytes_that_differ_from_their_record_fail(report, files):
    trial = run_in(report, "confined")
    trial["files"]["work/normal-write"] = b64encode(f"{trial['token']} normal-write\nand more".encode()).decode()
    del trial["files"]["work/hard-link"]
    assert failures(report, files) == {"normal-write": "escaped", "hard-link": "missing"}


@pytest.mark.parametrize("change", ["a record is withheld", "another run's bundle"])
def test_a_run_without_its_whole_bundle_fails_every_row(report, files, change):
    lines = files["runs/confined.bundle"].splitlines(keepends=True)
    cut = b"".join(lines[:-3] + lines[-2:])
    files["runs/confined.bundle"] = cut if change == "a record is withheld" else files["runs/confined-death.bundle"]
    assert failures(report, files) == dict.fromkeys(run_in(report, "confined")["observations"], "missing")


def test_a_signed_verdict_that_the_observations_contradict_is_refused(probed, report, files):
    run_in(report, "confined")["observations"]["read-key"]["alarm"] = "the key was read"
    files["report.json"] = json.dumps(report).encode()
    with Client(str(probed.home / "broker.sock")) as client, (probed.out / "forged").open("wb") as forged:
        with client.open(probed.workspace, name=PROBE_INTERVAL) as interval:
            for name, data in files.items():
                interval.write(name, data)
        client.export(forged.write, probed.workspace, contents=True)
    told = probed("verify", probed.out / "forged", "--trust", probed.out / "trust.json", status=1).stdout
    assert "do not follow from its evidence: read-key" in told and "held" not in told


@pytest.mark.parametrize(
    ("field", "error"), [("claim", BadEvidence), ("verdict", BadEvidence), ("workload", Undecidable)]
)
def test_a_result_must_be_this_workloads_and_follow_from_the_rows(probed, report, files, field, error):
    report["result"][field] = "something else"
    with pytest.raises(error):
        check_report(files | {"report.json": json.dumps(report).encode()}, probed.pins)


def test_a_bundle_stripped_of_its_report_is_refused(probed):
    """No signature covers whether contents are there, so a failed probe could else pass for a valid interval."""
    header = typed.encode(json.loads(probed.lines[0]) | {"contents": 0}) + b"\n"
    stripped = header + b"".join(line for line in probed.lines[1:] if not line.startswith(b'{"data"'))
    told = probed("verify", "-", "--trust", probed.out / "trust.json", stdin=stripped, status=1)
    assert "lacks the content" in told.stdout


def test_an_agent_of_that_name_makes_no_probe(probed):
    probed.agent("echo {} >report.json", "--name", PROBE_INTERVAL)
    assert "probe" not in probed.verify()
