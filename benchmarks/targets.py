"""The one table: each piece of work beside its baseline and its target."""

import statistics

from benchmarks.harness import row, spread, table

_SCALES = {"µs": 1e6, "ms": 1e3, "s": 1}
_rows: list[tuple[str, ...]] = []


def judge(work: str, ours: list[float], baseline: str, theirs: list[float], most: float, unit: str = "ms") -> None:
    """Times are seconds. `most` is the highest ratio of their medians that meets the target."""
    figures = (f"{spread(times, _SCALES[unit])} {unit}" for times in (ours, theirs))
    judge_ratio(
        work, next(figures), f"{baseline}: {next(figures)}", statistics.median(ours) / statistics.median(theirs), most
    )


def judge_ratio(work: str, ours: str, baseline: str, ratio: float, most: float) -> None:
    _add(work, ours, baseline, f"{ratio:.3g}", f"{most:.3g}", ratio <= most)


def judge_amount(work: str, amount: float, most: float, unit: str) -> None:
    _add(work, f"{amount:.3g} {unit}", "", "", f"{most:g} {unit}", amount <= most)


def _add(*cells: str | bool) -> None:
    *texts, is_met = cells
    _rows.append((*map(str, texts), "yes" if is_met else "**no**"))


def print_all() -> None:
    if _rows:
        table("Work", "Observer", "Baseline", "Ratio", "Target, at most", "Met")
    for cells in _rows:
        row(*cells)
