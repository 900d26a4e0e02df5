"""How much of an interval the broker saw, and the verdict that this supports."""

from typing import Literal

from msgspec import Struct

from journal.intervals import Commitment, Tally
from journal.records import GapReason

Verdict = Literal["clean", "flagged", "not_established"]

# Something went around the broker, and was seen.
_FINDINGS: frozenset[GapReason] = frozenset({"outside-change", "outside-touch", "conflict"})
# Any reason that is not named here counts as a loss.
_HARMLESS: frozenset[GapReason] = frozenset({"git-index-refresh"})


class Coverage(Struct, frozen=True):
    verdict: Verdict
    # Events: requests, connections, versions read and findings. A gap hides an unknown number, and counts as one.
    collected: int
    dropped: int
    decisions: int
    refusals: int
    # Whether all that can change the workspace had to pass the broker, so that its count is the whole one.
    is_brokers_own_count: bool


def coverage_of(commitment: Commitment, tally: Tally) -> Coverage:
    """A flag stands on partial coverage. `clean` needs all of it."""
    counts = tally.counts
    findings = sum(gap.records for gap in tally.gaps if gap.reason in _FINDINGS)
    losses = sum(gap.records for gap in tally.gaps if gap.reason not in _FINDINGS | _HARMLESS)
    decisions = counts.attempted - counts.dropped + tally.connections + tally.refused_connections
    refusals = counts.denied + tally.refused_connections
    is_own_count = bool(commitment.confinement) or commitment.ownership == "guarded"
    dropped = counts.dropped + losses
    verdict: Verdict = (
        "flagged" if findings or refusals else "clean" if is_own_count and not dropped else "not_established"
    )
    return Coverage(verdict, decisions + tally.reads + findings, dropped, decisions, refusals, is_own_count)


def verdict_of_all(verdicts: list[Verdict]) -> Verdict:
    """For a run with several workspaces."""
    return max(verdicts, key=("clean", "not_established", "flagged").index)
