"""Agents on shared state, beside the same work in a plain folder."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import OBSERVER, fresh_broker, interleaved, observer, ratio, row, seconds, spread, table

AGENTS, INCREMENTS = 8, 200
_COUNTING = f"""
import errno, fcntl, sys
print(flush=True)
sys.stdin.readline()
done = 0
while done < {INCREMENTS}:
    with open("count.lock", "w") as lock:
        if sys.argv[1] == "flock":
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            with open("count") as file:
                count = int(file.read())
            with open("count", "w") as file:
                file.write(str(count + 1))
            done += 1
        except OSError as error:
            assert error.errno == errno.ESTALE
print(flush=True)
"""


def _count(folder: Path, way: str, launcher: list[str]) -> float:
    (folder / "count").write_text("0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    command = [*launcher, sys.executable, "-c", _COUNTING, way]
    agents = [subprocess.Popen(command, cwd=folder, **pipes) for _ in range(AGENTS)]
    for agent in agents:
        agent.stdout.readline()
    taken = seconds(lambda: ([a.stdin.write(b"\n") for a in agents], [a.stdout.readline() for a in agents]))
    for agent in agents:
        agent.communicate()
    if (count := (folder / "count").read_text()) != str(AGENTS * INCREMENTS):
        sys.exit(f"The count is {count}")
    return taken


def together(scratch: Path) -> None:
    (folder := scratch / "together").mkdir()
    run = partial(observer, "run", cwd=folder)
    table("Work", "Observer, ms", "Beside", "That, ms", "Ratio")
    with fresh_broker(scratch):
        for way in ("flock", "retrying"):
            pairs = [(_count(folder, way, [OBSERVER, "run", "--"]), _count(folder, "flock", [])) for _ in range(3)]
            ours, theirs = map(list, zip(*pairs, strict=True))
            figures = [spread(times, 1000 / AGENTS / INCREMENTS) for times in (ours, theirs)]
            row(
                f"An increment among {AGENTS} runs, {way}",
                figures[0],
                "A plain folder, flock",
                figures[1],
                ratio(ours, theirs),
            )
        ours, theirs = interleaved(7, partial(run, "--", OBSERVER, "run", "--", "true"), partial(run, "--", "true"))
        row("A run with one delegate", spread(ours), "One without", spread(theirs), ratio(ours, theirs))
        observer("grant", "--max-bytes", "1G", "-o", grant := scratch / "grant.json", cwd=folder)
        writing = ("--", "sh", "-c", "for n in $(seq 1000); do echo $$ >file$n; done")
        ours, theirs = interleaved(5, partial(run, "--grant", grant, *writing), partial(run, *writing))
        row("A run that writes 1,000 files under a grant", spread(ours), "Without", spread(theirs), ratio(ours, theirs))
