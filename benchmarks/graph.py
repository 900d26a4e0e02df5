"""`graph` as a run grows, and as the history before it does."""

import os
from functools import partial
from pathlib import Path

from benchmarks.harness import fresh_broker, observer, peak_megabytes, ratio, row, seconds, spread, table
from benchmarks.review import fill_history, peak_of
from observer import Client

_ROUNDS, _BATCH = 5, 1000
_FORMS = {"graph": (), "graph --dot": ("--dot",), "graph --json": ("--json",)}


def _times(tree: Path, options: tuple[str, ...] = ()) -> list[float]:
    return [seconds(partial(observer, "graph", *options, cwd=tree)) for _ in range(_ROUNDS)]


def _large_run(folder: Path, files: int) -> tuple[dict[str, list[float]], float, float]:
    """A client writes the files, and a run reads them all, so each has a writer to look up."""
    tree = folder / "tree"
    for number in range(0, files, _BATCH):
        os.makedirs(tree / str(number))
    with fresh_broker(folder):
        with Client() as client, client.open(tree, name="writer") as interval:
            for start in range(0, files, _BATCH):
                batch = interval.batch()
                for number in range(start, min(start + _BATCH, files)):
                    batch.write(f"{start}/{number}.txt", b"%d\n" % number)
                batch.apply()
        observer("run", "--", "sh", "-c", "find . -type f -exec cat {} + | wc -l >count", cwd=tree)
        # So that the broker's peak is the graph's, and not the run's.
        observer("broker", "stop", cwd=tree)
        command = peak_of(("graph",), tree)
        broker = peak_megabytes(int(observer("broker", "status", cwd=tree).split()[1]))
        return {name: _times(tree, options) for name, options in _FORMS.items()}, command, broker


def _after_history(folder: Path, intervals: int) -> list[float]:
    tree = folder / "tree"
    tree.mkdir(parents=True)
    fill_history(folder / "state", tree, intervals, 1000)
    with fresh_broker(folder):
        observer("run", "--", "sh", "-c", "cat notes.txt 1/1.txt >other.txt", cwd=tree)
        return _times(tree)


def graphs(scratch: Path, files: int = 30_000, intervals: int = 10) -> None:
    (usual, *usual_peaks), (large, *large_peaks) = (_large_run(scratch / f"files-{n}", n) for n in (files, 10 * files))
    table("A run reads what another wrote", f"{files:,} files, ms", f"{10 * files:,} files, ms", "Ratio")
    for name in _FORMS:
        row(f"`{name}`", spread(usual[name]), spread(large[name]), ratio(large[name], usual[name]))
    for name, small, big in zip(("command", "broker"), usual_peaks, large_peaks, strict=True):
        row(f"Peak of the {name}, MB", f"{small:.0f}", f"{big:.0f}", f"{big / small:.2f}")
    short, long = (_after_history(scratch / f"history-{n}", n) for n in (intervals, 10 * intervals))
    table("After a small run", f"{1000 * intervals:,} records, ms", f"{10_000 * intervals:,} records, ms", "Ratio")
    row("`graph`", spread(short), spread(long), ratio(long, short))
