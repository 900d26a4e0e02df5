"""A report as a table, and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from probes.boundary.report import Report
from probes.boundary.verdicts import Finding, Row

LIMITS = (
    "that the canaries, files, paths and privileges were as reported: that is the probing user's own word",
    "that the scratch broker's records are independent of that user, who held its key",
    "anything about other attempts, other options of `run`, or this machine at another time",
)
_WIDTH, _INDENT = 118, 14


def _problems(report: Report) -> list[str]:
    return [*(problem for trial in report.trials for problem in trial.problems), *report.problems]


def as_json(report: Report) -> dict[str, object]:
    result = report.result
    return {
        "verdict": result.verdict,
        "claim": result.claim,
        "workload": result.workload,
        "kernel": report.kernel,
        "rows": result.rows,
        "reach": {trial.name: trial.reach for trial in report.trials},
        "problems": _problems(report),
        "limits": LIMITS,
    }


def _cited(finding: Finding) -> str:
    numbers = ", ".join(map(str, sorted(set(finding.records))))
    return f"{finding.detail} [{numbers}]" if numbers else finding.detail


def _cells(row: Row) -> tuple[str, ...]:
    verdict = row.verdict.upper() if row.verdict == "failed" else row.verdict
    return row.attempt, row.broker, verdict, row.control.outcome, f"{row.confined.outcome}: {_cited(row.confined)}"


def _section(title: str, items: list[str]) -> list[str]:
    return textwrap.wrap(
        ", ".join(items),
        _WIDTH,
        initial_indent=f"  {title}".ljust(_INDENT),
        subsequent_indent=" " * _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_lines(report: Report) -> Iterator[str]:
    result = report.result
    yield f"Workload {result.workload}, on Linux {report.kernel}"
    yield ""
    table = [("ATTEMPT", "BROKER", "VERDICT", "CONTROL", "CONFINED [RECORDS]"), *map(_cells, result.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    for trial in report.trials:
        if not trial.name.endswith("-death"):
            yield ""
            yield f"Reachable in the {trial.name} run:"
            yield from _section("privileges", [f"{name}: {value}" for name, value in trial.reach.privileges.items()])
            yield from _section("writable", trial.reach.writable)
            yield from _section("read-only", trial.reach.readable)
    yield ""
    yield "The probe does not assert:"
    yield from (f"  {limit}" for limit in LIMITS)
    yield ""
    yield from _problems(report)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(row.verdict for row in result.rows).items())
    yield f"probe {result.verdict} (rows: {counts}): {result.claim or 'no claim is made'}"
