"""From a record to the actions of a graph, whose paths are the same through whichever workspace they were reached."""

from collections.abc import Callable, Iterator
from typing import get_args

from broker.keeper.reports import rows_of
from broker.protocol.graph import Action, Rival
from broker.protocol.replies import Row
from journal.intervals import Commitment
from journal.ops import Op
from journal.paths import join, path_fault
from journal.records import OUTSIDE, Baseline, Gap, Granting, Race, Record

_ON_PATHS = frozenset({*get_args(Op), "read", "gap"})


def interval_of(record: Record) -> str | None:
    """The one interval that it belongs to, or concerns."""
    return None if isinstance(record.event, Baseline | Granting) else record.event.interval


def actions_of(record: Record, chain: str, commitment_of: Callable[[str], Commitment]) -> Iterator[Action]:
    event, interval = record.event, interval_of(record)
    if isinstance(event, Granting):
        return
    gap = event if isinstance(event, Gap) else None
    agent = commitment_of(interval).whole_run[0] if interval else ""
    prefix = commitment_of(interval).prefix if interval and not gap else ""
    top = join(chain, prefix)

    def rival(race: Race) -> Rival:
        other = commitment_of(race.interval).whole_run[0] if race.interval else race.actor.removeprefix("run:")
        return Rival(other, race.read, race.found)

    for row in rows_of([record], commitment_of, prefix):
        path, to = _places(row, top)
        yield Action(
            chain,
            record.seq,
            record.time,
            OUTSIDE if gap else agent,
            row.op,
            row.outcome,
            path,
            to,
            is_folder=(row.type or row.was) == "folder",
            is_new=bool(row.type and not row.was),
            sha256=row.sha256,
            reason=row.reason or "",
            detail=row.detail or "",
            rival=rival(row.race) if row.race else None,
            request=gap.record if gap else None,
            concerns=agent if gap else "",
        )


def _places(row: Row, top: str) -> tuple[str, str]:
    if row.op == "connect":
        # A refused host is whatever the agent sent, and must not pass for a file.
        return "" if row.path.startswith("/") else row.path, ""
    if row.op not in _ON_PATHS:
        return "", (row.to or "") if row.outcome == "allowed" else ""
    # A request without effect has its paths in the client's own words, which may name nothing.
    is_checked = row.outcome in ("accepted", OUTSIDE)
    path, to = (join(top, each) if each and (is_checked or not path_fault(each)) else "" for each in (row.path, row.to))
    return (path, to) if path else (to, "")
