"""Looking back and undoing as a history grows, and what runs add to the state folder."""

import os
import subprocess
from contextlib import closing, suppress
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.harness import OBSERVER, fresh_broker, observer, peak_megabytes, ratio, row, seconds, spread, table
from broker.keeper.commit import Submission
from broker.keeper.home import Home
from broker.keeper.opening import Opening
from broker.keeper.workspace import Workspace
from broker.protocol.operations import Write
from broker.protocol.requests import Open
from broker.worker.local import LocalWorker
from journal.records import Peer
from journal.storage.contents import Incoming

_FILES, _ROUNDS = 500, 7
_COMMANDS = {
    "log -n 10": ("log", "-n", "10"),
    "log notes.txt": ("log", "notes.txt"),
    "show": ("show",),
    "diff": ("diff",),
    "blame notes.txt": ("blame", "notes.txt"),
    "undo notes.txt": ("undo", "--yes", "notes.txt"),
}


def fill_history(state: Path, tree: Path, intervals: int, records: int) -> None:
    """By the keeper itself, since a socket would take three times as long. Only the first record names the notes."""
    peer, numbers = Peer(os.getuid(), os.getgid(), os.getpid(), None), count()
    state.mkdir(mode=0o700)
    home = Home(state)
    with closing(home.log), closing(Workspace(str(tree), home, LocalWorker(str(tree)))) as workspace:

        def write(interval: str, number: int) -> Submission:
            path = f"{number % 20}/{number % _FILES}.txt" if number else "notes.txt"
            content = Incoming.of(home.spool, f"line {number}\n".encode() * 20)
            return Submission(interval, peer, operations=[Write(path)], contents=[content])

        for _ in range(intervals):
            interval = workspace.open(Opening(Open(str(tree)), peer, "personal")).id
            for _ in range(records // 100):
                workspace.commit([write(interval, next(numbers)) for _ in range(100)])
            workspace.seal(interval)


def peak_of(arguments: tuple[str, ...], tree: Path) -> float:
    with subprocess.Popen([OBSERVER, *arguments], cwd=tree, stdout=subprocess.DEVNULL) as process:
        held = 0.0
        while process.poll() is None:
            with suppress(OSError, ValueError):
                held = peak_megabytes(process.pid)
        return held


def _measure(folder: Path, intervals: int, records: int) -> tuple[dict[str, list[float]], float, float]:
    tree = folder / "tree"
    tree.mkdir(parents=True)
    fill_history(folder / "state", tree, intervals, records)
    times, peak = {name: list[float]() for name in _COMMANDS}, 0.0
    with fresh_broker(folder) as pid:
        for number in range(_ROUNDS + 1):
            observer("run", "--", "sh", "-c", f"echo {number} >> notes.txt; echo {number} > other.txt", cwd=tree)
            for name, arguments in _COMMANDS.items():
                if number:
                    times[name].append(seconds(partial(observer, *arguments, cwd=tree)))
                else:
                    peak = max(peak, peak_of(arguments, tree))
        peak = max(peak, peak_megabytes(pid))
        return times, peak, seconds(partial(observer, "gc", "--before", "0s", cwd=tree))


def long_histories(scratch: Path) -> None:
    (short, *short_rest), (long, *long_rest) = (
        _measure(scratch / "short", 10, 100),
        _measure(scratch / "long", 1000, 1000),
    )
    table("After a small run", "1,000 records, ms", "1,000,000 records, ms", "Ratio")
    for name in _COMMANDS:
        row(f"`{name}`", spread(short[name]), spread(long[name]), ratio(long[name], short[name]))
    row("Peak of broker or command, MB", f"{short_rest[0]:.0f}", f"{long_rest[0]:.0f}", "")
    row("`gc` of every content", spread(short_rest[1:]), spread(long_rest[1:]), "")


def growth(scratch: Path, large: Path) -> None:
    def megabytes() -> float:
        return sum(path.stat().st_size for path in (scratch / "state").rglob("*") if path.is_file()) / 1e6

    sources = sorted(path.relative_to(large) for path in large.rglob("*.c"))
    with fresh_broker(scratch):
        observer("run", "--", "true", cwd=large)
        first = megabytes()
        for number in range(100):
            edited = sources[number :: len(sources) // 3][:3]
            observer("run", "--", "sed", "-i", "1i /* edited */", *edited, cwd=large)
        table("State folder, large tree", "MB")
        row("After the first run", f"{first:.1f}")
        row("Added by 100 runs that each edit three files", f"{megabytes() - first:.1f}")
