"""An interval's records, sorted into lanes and laid out in time."""

from collections import Counter, defaultdict
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from broker.protocol.replies import Row, Summary
from journal.canonical import SHORT_ID
from journal.intervals import LIMITS_OF_CLAIM
from journal.paths import join
from journal.records import INCOMPLETE_REASONS, OUTSIDE
from observer.client import calls
from observer.client.blocking import Client

# The lanes whose rows are listed here. An interval's own changes are listed as steps.
EventLane = Literal["denials", "races", "connections", "mandates", "gaps", "others"]
_SLOTS = 96


class Event(Struct, frozen=True, omit_defaults=True):
    """Times are milliseconds since 1970."""

    record: int
    at: int
    outcome: str
    op: str
    path: str
    agent: str
    to: str | None = None
    reason: str | None = None
    detail: str | None = None
    since: int | None = None
    makes_incomplete: bool = False
    sha256: str | None = None


class Timeline(Struct, frozen=True):
    start: int
    slot_length: int
    slots: int
    # For each lane, its slots that are not empty, with how many rows fall into each.
    lanes: dict[str, list[tuple[int, int]]]
    # The slots that lie in some gap's span of time.
    spanned: list[int]


class Overview(Struct, frozen=True):
    summary: Summary
    does_not_assert: list[str]
    totals: dict[str, int]
    timeline: Timeline


class Activity(NamedTuple):
    overview: Overview
    events: dict[str, list[Event]]


@lru_cache(64)
def milliseconds(time: str) -> int:
    """All rows of one record have the same time, hence the cache."""
    return int(datetime.fromisoformat(time).timestamp() * 1000)


def place_of(workspace: str, shown: str) -> str:
    """What stands before a path. Only those of a run's other workspaces are written out in full."""
    return "" if workspace == shown else workspace


def _lane_of(row: Row, run: set[str]) -> str | None:
    if row.actor == OUTSIDE:
        return "gaps"
    if row.op == "connect":
        return "connections"
    # A grant is the workspace's, and belongs to no interval.
    if row.op in ("grant", "revoke"):
        return "mandates"
    if row.interval not in run:
        return "others"
    # A replay had no effect of its own.
    return {"accepted": "steps", "allowed": "mandates", "replayed": None}.get(row.outcome, "denials")


def _lanes_of(row: Row, run: set[str]) -> list[str]:
    return [lane for lane in (_lane_of(row, run), "races" if row.race and row.interval in run else None) if lane]


def _event(row: Row, place: str, names: dict[str | None, str]) -> Event:
    path = join(place, row.path) if row.path and row.op not in ("connect", "delegate") else row.path
    detail = row.detail
    if (race := row.race) and not detail:
        other = names.get(race.interval) or (f"interval {race.interval[:SHORT_ID]}" if race.interval else race.actor)
        where = "" if race.record is None else f" in record {race.record}"
        detail = f"It overwrote a change by {other}{where} without having read it."
    what = row.outcome, row.op, path, row.agent, row.to, row.reason, detail
    since = milliseconds(row.since) if row.since else None
    is_loss = row.actor == OUTSIDE and row.reason in INCOMPLETE_REASONS
    return Event(row.record, milliseconds(row.time), *what, since, is_loss)


def _timeline(summary: Summary, moments: dict[str, Counter[int]], gaps: list[Event]) -> Timeline:
    spans = {(gap.since, gap.at) for gap in gaps if gap.since}
    # Clocks step back, so a record can lie outside the interval's own two times.
    every = [milliseconds(time) for time in (summary.opened, summary.sealed) if time]
    every += (at for lane in moments.values() for at in lane)
    start = min(every)
    length = (max(every) - start) // _SLOTS + 1
    slots = (max(every) - start) // length + 1
    lanes: dict[str, Counter[int]] = defaultdict(Counter)
    for lane, counts in moments.items():
        for at, count in counts.items():
            lanes[lane][(at - start) // length] += count
    spanned = {n for since, end in spans for n in range(max(0, since - start) // length, (end - start) // length + 1)}
    return Timeline(start, length, slots, {lane: sorted(lanes[lane].items()) for lane in lanes}, sorted(spanned))


def activity_of(workspace: str, client: Client, interval: str) -> Activity:
    rows: list[Row] = []
    summary = client.perform(calls.showing(workspace, interval, calls.lines_of(Row, rows.append), reads=False))
    run = {summary.id, *summary.run}
    events: dict[str, list[Event]] = {lane: [] for lane in get_args(EventLane)}
    moments: dict[str, Counter[int]] = defaultdict(Counter)
    names: dict[str | None, str] = {row.interval: row.agent for row in rows if row.interval}
    for row in rows:
        for lane in _lanes_of(row, run):
            moments[lane][milliseconds(row.time)] += 1
            if lane in events:
                events[lane].append(_event(row, place_of(row.workspace or summary.workspace, workspace), names))
    limits = [LIMITS_OF_CLAIM.get(limit, limit) for limit in summary.does_not_assert]
    totals = {lane: counts.total() for lane, counts in moments.items()}
    return Activity(Overview(summary, limits, totals, _timeline(summary, moments, events["gaps"])), events)
