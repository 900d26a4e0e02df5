"""The changes that verified records hold."""

from collections import defaultdict
from typing import NamedTuple

from journal.entries import Change
from journal.intervals import Commitment
from journal.records import Record, Request


class Step(NamedTuple):
    seq: int
    actor: str
    # Made at the request of the interval in whose window it lies.
    is_own: bool
    change: Change


class History:
    """For each interval, all that changed in its window. A touch changes nothing, and so vouches for nothing."""

    def __init__(self) -> None:
        self.steps: dict[str, list[Step]] = defaultdict(list)

    def add(self, commitment: Commitment, record: Record) -> None:
        is_own = isinstance(record.event, Request) and record.event.interval == commitment.interval
        self.steps[commitment.interval] += (
            Step(record.seq, record.actor, is_own, change) for change in record.changes if change.op != "touch"
        )
