"""What the broker holds, and what it does when nothing is asked of it."""

import time
from pathlib import Path

from benchmarks.harness import cpu_seconds, fresh_broker, megabytes, observer
from benchmarks.targets import judge_amount
from benchmarks.writes import write_in_an_interval

_IDLE_SECONDS = 20


def memory(scratch: Path, small: Path, large: Path) -> None:
    with fresh_broker(scratch) as pid:
        observer("run", "--", "true", cwd=small)
        time.sleep(1)
        busy = cpu_seconds(pid)
        time.sleep(_IDLE_SECONDS)
        judge_amount("The broker's memory, idle after a run", megabytes(pid, "VmRSS"), 60, "MB")
        judge_amount("Its use of one core then", (cpu_seconds(pid) - busy) / _IDLE_SECONDS * 100, 0.1, "%")
        write_in_an_interval(small, 50_000)
        before = megabytes(pid, "VmRSS")
        write_in_an_interval(small, 50_000)
        judge_amount("Its growth from 50,000 records to 100,000", megabytes(pid, "VmRSS") - before, 2, "MB")
    with fresh_broker(scratch) as pid:
        observer("run", "--", "sh", "-c", "! grep -r 'no such words' .", cwd=large)
        judge_amount("Its peak, with a run that reads all of the large tree", megabytes(pid, "VmHWM"), 200, "MB")
