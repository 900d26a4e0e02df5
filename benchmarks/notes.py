"""The hook's start, adding notes, and reading them as they grow."""

import json
from functools import partial
from pathlib import Path

from benchmarks.harness import fresh_broker, interleaved, observer, ratio, row, seconds, spread, table
from observer import Client

_KINDS = ("proposal", "verification", "rejection", "repair")
_READERS = (("stats",), ("show",), ("note", "--list"))
# Prints the seconds of three commands, which take turns.
_IN_A_RUN = """
import subprocess, sys, time
call = sys.stdin.buffer.read()
for _ in range(int(sys.argv[1])):
    for command in ([sys.executable, "-c", ""], ["observer", "hook"], ["observer", "note", "a remark"]):
        start = time.perf_counter()
        subprocess.run(command, input=call, check=True)
        print(time.perf_counter() - start)
"""


def _starts(tree: Path, rounds: int) -> None:
    table("In a run", "ms", "Times bare Python")
    for kibibytes in (4, 40):
        given = {"file_path": str(tree / "f"), "content": "x" * (kibibytes << 10)}
        call = json.dumps({"hook_event_name": "PostToolUse", "tool_name": "Write", "tool_input": given}).encode()
        printed = observer("run", "--", "observer-python", "-c", _IN_A_RUN, str(rounds), cwd=tree, stdin=call).split()
        bare, hook, note = ([float(each) for each in printed[first::3]] for first in range(3))
        # The hook would be just as silent had it failed.
        assert len(observer("note", "--list", cwd=tree).splitlines()) == 2 * rounds
        row(f"`hook`, after a write of {kibibytes} KiB", spread(hook), ratio(hook, bare))
    row("`note`", spread(note), ratio(note, bare))


def _fill(tree: Path, intervals: int, notes: int) -> list[float]:
    """The seconds of each note."""
    times = []
    with Client() as client:
        for number in range(intervals):
            with client.open(tree) as interval:
                interval.write(f"{number % 50}.txt", b"%d" % number)
                for step in range(notes):
                    said = {"model": f"m{number % 3}", "task": f"t{number % 10}", "wrote": [f"{number % 50}.txt"]}
                    add = partial(interval.note, _KINDS[step % 4], tokens=100, space=(notes - step, notes), **said)
                    times.append(seconds(add))
    return times


def notes(scratch: Path, intervals: int = 100, notes_each: int = 100, rounds: int = 7) -> None:
    trees = [scratch / name for name in ("hooked", "usual", "tenfold")]
    for tree in trees:
        tree.mkdir()
    with fresh_broker(scratch):
        _starts(trees[0], 3 * rounds)
        added = _fill(trees[1], intervals, notes_each), _fill(trees[2], 10 * intervals, notes_each)
        table(f"With {notes_each} notes in each", f"{intervals:,} intervals, ms", f"{10 * intervals:,}, ms", "Ratio")
        row("The client's `note`", *map(spread, added), ratio(added[1], added[0]))
        for arguments in _READERS:
            usual, tenfold = interleaved(rounds, *(partial(observer, *arguments, cwd=tree) for tree in trees[1:]))
            row(f"`{' '.join(arguments)}`", spread(usual), spread(tenfold), ratio(tenfold, usual))
