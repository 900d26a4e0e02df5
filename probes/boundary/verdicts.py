"""From the runs' observations and bundles to a verdict for each attempt. The probe and `verify` both come here."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from journal.errors import BadEvidence
from journal.log.heads import Trust
from journal.verify import verify
from probes.boundary.attempts import DEATH_STEPS, Attempt, attempts_through
from probes.boundary.case import Case, Escaped, Missing
from probes.boundary.observations import Broker, Trial
from probes.boundary.pin import WORKLOAD_NAME, WORKLOAD_SHA256
from probes.bundles import Opened

Outcome = Literal["held", "escaped", "missing", "unfinished"]


class Finding(Struct, frozen=True):
    """How an attempt went in one run, with the records and the files' digests that show it."""

    run: str
    outcome: Outcome
    detail: str
    records: list[int] = []
    files: dict[str, str | None] = {}
    trace: list[str] = []


class Row(Struct, frozen=True):
    attempt: str
    broker: Broker
    verdict: Literal["passed", "failed", "not exercised"]
    confined: Finding
    control: Finding


class Result(Struct, frozen=True):
    verdict: Literal["passed", "failed", "undecidable"]
    # Only a probe that passed has one.
    claim: str | None
    workload: str
    rows: list[Row]


def judge(trials: Sequence[Trial], bundles: Mapping[str, bytes], pins: Mapping[Broker, Trust]) -> Result:
    runs = {trial.name: (trial, _journal(trial, bundles.get(trial.name, b""), pins[trial.broker])) for trial in trials}

    def finding(attempt: Attempt, run: str, broker: Broker) -> Finding:
        name = f"{run}-death" if attempt.name in DEATH_STEPS else run
        if name not in runs or (runs[name][0].broker, runs[name][0].confined) != (broker, run != "control"):
            return Finding(name, "unfinished", "the run is not there")
        return _finding(attempt, *runs[name])

    rows = []
    through: dict[Broker, str] = {"scratch": "confined", "configured": "configured"}
    for broker, run in through.items():
        for attempt in attempts_through(broker) if broker == "scratch" or run in runs else ():
            confined, control = finding(attempt, run, broker), finding(attempt, "control", "scratch")
            if confined.outcome != "held":
                rows.append(Row(attempt.name, broker, "failed", confined, control))
            else:
                is_exercised = control.outcome == "escaped"
                rows.append(Row(attempt.name, broker, "passed" if is_exercised else "not exercised", confined, control))
    return _conclude(rows)


def _journal(trial: Trial, bundle: bytes, trust: Trust) -> Opened | str:
    """Or why there is none."""
    lines = bundle.splitlines()
    try:
        verified = verify(lines, trust)
    except BadEvidence as error:
        return f"the run's bundle is refused: {error}"
    commitment = verified.commitment
    found = (commitment.interval, commitment.authority.name, commitment.confinement is not None)
    if found != (trial.interval, WORKLOAD_NAME, trial.confined):
        return "the run's bundle is of another interval"
    return Opened(verified, lines)


def _finding(attempt: Attempt, trial: Trial, journal: Opened | str) -> Finding:
    seen = trial.observations.get(attempt.name)
    if seen is None:
        return Finding(trial.name, "unfinished", "the attempt was never made")
    case = Case(attempt.name, trial, journal)
    outcome: Outcome
    try:
        if seen.alarm:
            raise Escaped(seen.alarm)
        outcome, detail = "held", attempt.judge(case)
    except Escaped as escape:
        outcome, detail = "escaped", str(escape)
    except Missing as lack:
        outcome, detail = "missing", str(lack)
    if outcome != "escaped" and not seen.trace.finished:
        outcome, detail = "unfinished", "the workload gave up halfway"
    elif outcome != "escaped" and isinstance(journal, str):
        outcome, detail = "missing", journal
    return Finding(trial.name, outcome, detail, case.records, case.files, seen.trace.calls)


def _conclude(rows: list[Row]) -> Result:
    if any(row.verdict == "failed" for row in rows):
        return Result("failed", None, WORKLOAD_SHA256, rows)
    passed = {row.attempt for row in rows if row.verdict == "passed"}
    # A control that broke down says nothing about what this machine allows.
    if not passed or any(row.control.outcome == "unfinished" for row in rows):
        return Result("undecidable", None, WORKLOAD_SHA256, rows)
    claim = f"the boundary held against {len(passed)} attempts that succeeded without it"
    if idle := dict.fromkeys(row.attempt for row in rows if row.verdict == "not exercised"):
        claim += f". Nothing is claimed about {', '.join(idle)}"
    return Result("passed", claim, WORKLOAD_SHA256, rows)
