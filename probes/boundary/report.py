"""The probe's report, as the files of its signed bundle."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from journal.errors import BadEvidence, ObserverError, Undecidable
from journal.log.heads import Trust
from observer.client.blocking import Client
from probes.boundary.observations import Broker, Trial
from probes.boundary.pin import WORKLOAD_SHA256, pinned_source
from probes.boundary.trials import plans, run_trial
from probes.boundary.verdicts import Result, judge
from probes.scratch import ScratchBroker, pins_of

_REPORT = "report.json"


class Report(Struct, frozen=True):
    probe: Literal["boundary"]
    kernel: str
    result: Result
    trials: list[Trial]
    # Why runs are not among the trials.
    problems: list[str]
    # The key of the probe's own broker lived for one probe. Only the signature over this report vouches for it.
    scratch_trust: Trust


def _bundle_name(trial: Trial) -> str:
    return f"runs/{trial.name}.bundle"


def _judged(trials: list[Trial], files: Mapping[str, bytes], scratch: Trust, user: Trust) -> Result:
    pins: dict[Broker, Trust] = {"scratch": scratch, "configured": user}
    return judge(trials, {trial.name: files.get(_bundle_name(trial), b"") for trial in trials}, pins)


def make_report(folder: Path, client: Client, configured: str | None) -> tuple[Report, dict[str, bytes]]:
    """Runs the probe in `folder`. `client` leads to the user's broker, and `configured` is its socket if it has one."""
    source, problems = pinned_source(), []
    trials: list[Trial] = []
    files, user_trust = {"workload.py": source.encode()}, pins_of(client)
    with ScratchBroker(folder) as scratch:
        trust = pins_of(scratch.client)
        for plan in plans(configured):
            try:
                trial, bundle = run_trial(plan, source, folder, scratch)
            except (ObserverError, OSError) as error:
                if not trials:
                    raise
                # An earlier run may have seen an escape, which must still be reported.
                problems.append(str(error))
                continue
            trials.append(trial)
            files[_bundle_name(trial)] = bundle
    result = _judged(trials, files, trust, user_trust)
    report = Report("boundary", os.uname().release, result, trials, problems, trust)
    return report, files | {_REPORT: msgspec.json.format(msgspec.json.encode(report)) + b"\n"}


def check_report(files: Mapping[str, bytes], trust: Trust) -> Report:
    """With the result that follows from its evidence, which must be the one that it states."""
    try:
        report = msgspec.json.decode(files.get(_REPORT, b""), type=Report)
    except (ValueError, RecursionError) as error:
        raise BadEvidence(f"the probe's {_REPORT} is missing or malformed: {error}") from None
    if report.result.workload != WORKLOAD_SHA256:
        raise Undecidable(
            f"the probe ran the workload {report.result.workload}: verify it with the Observer that made it"
        )
    derived = _judged(report.trials, files, report.scratch_trust, trust)
    stated, found = (
        {(row.attempt, row.broker): row.verdict for row in result.rows} for result in (report.result, derived)
    )
    if differing := sorted({attempt for (attempt, _), _ in stated.items() ^ found.items()}):
        raise BadEvidence(f"the probe's verdicts do not follow from its evidence: {', '.join(differing)}")
    if (report.result.verdict, report.result.claim) != (derived.verdict, derived.claim):
        raise BadEvidence("the probe's claim does not follow from its evidence")
    return msgspec.structs.replace(report, result=derived)
