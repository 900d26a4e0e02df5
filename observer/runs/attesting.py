"""`run --attest`: waiting for the clock, so that the run's true times suit an Observed Effect statement."""

import time

from broker.protocol.replies import Summary
from journal import clock
from journal.statements.ticks import tick_after


def wait_for_tick(run: Summary, ticks: int) -> None:
    """Until that many seconds have begun since the run's last commitment."""
    due = clock.nanoseconds(tick_after(max(part.opened for part in (run, *run.shared)), ticks))
    # A longer wait means that the clock was set back. The export then refuses, and the run is not held up.
    while 0 < (seconds := (due - time.time_ns()) / 1e9) <= ticks:
        time.sleep(seconds)
