"""All that the page can ask about a workspace. Each answer is worked out when it is first wanted, and then kept."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from broker.protocol.replies import Summary
from broker.protocol.review import AskRows, NextRecord
from journal.log.heads import Trust
from observer.client.blocking import Client
from observer.dashboard.activity import EventLane, activity_of
from observer.dashboard.changes import changes_of
from observer.dashboard.graph import Drawn
from observer.dashboard.verification import verification_of
from observer.review import queries

T = TypeVar("T")

_LARGE_ANSWERS_KEPT, _VERIFICATIONS_KEPT = 2, 5000
# How many of a shared workspace's latest intervals are searched for an open one of the same run.
_NEARBY = 10


class Question(Struct, frozen=True, forbid_unknown_fields=True):
    about: Literal["intervals", "overview", "verification", "net", "steps", "events", "diff", "graph", "edge"]
    interval: Annotated[str, Meta(pattern="^[0-9a-f]*$")] = ""
    # From the listing. A kept answer is good for as long as this stays the same.
    revision: str = ""
    limit: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
    lane: EventLane = "denials"
    # An edge; or of a diff the change, and the list that holds it.
    key: str = ""
    view: Literal["net", "steps"] = "net"


class Listed(Struct, frozen=True):
    id: str
    revision: str
    name: str
    status: str
    verdict: str
    opened: str
    accepted: int
    refused: int
    gaps: int

    @classmethod
    def of(cls, summary: Summary, revision: str) -> "Listed":
        facts = summary.name, summary.status, summary.verdict, summary.opened
        return cls(summary.id, revision, *facts, summary.counts.accepted, summary.coverage.refusals, len(summary.gaps))


class Listing(Struct, frozen=True):
    workspace: str
    intervals: list[Listed]
    has_more: bool = False


def _kept(work: Callable[[Client, str], T], most: int) -> Callable[[str, str], T]:
    """By interval and revision. Threads take turns, so that two which ask the same do the work once."""
    turn = threading.Lock()

    @lru_cache(most)
    def cached(interval: str, _revision: str) -> T:
        with Client() as client:
            return work(client, interval)

    def in_turn(interval: str, revision: str) -> T:
        with turn:
            return cached(interval, revision)

    return in_turn


def _revision(client: Client, summary: Summary) -> str:
    """An open interval's window grows with each record in its workspaces, whoever makes it."""
    launch = summary.authority.launch
    # A run's workspaces are sealed one after another.
    nearby = (each for place in (launch.share if launch else ()) for each in client.log(place, limit=_NEARBY))
    growing = [
        each.workspace for each in (summary, *nearby) if each.id in (summary.id, *summary.run) and not each.sealed
    ]
    lengths = (queries.gather(client, AskRows(place), NextRecord, object)[0].first for place in growing)
    return "-".join(map(str, (summary.status, summary.witnessing, *lengths)))


class Resources:
    def __init__(self, workspace: str, trust: Trust | None) -> None:
        self.workspace = workspace
        self.activity = _kept(partial(activity_of, workspace), _LARGE_ANSWERS_KEPT)
        self.verification = _kept(partial(verification_of, workspace, trust), _VERIFICATIONS_KEPT)
        self.graph = _kept(partial(Drawn, workspace), _LARGE_ANSWERS_KEPT)
        self.changes = {
            view: _kept(partial(changes_of, workspace, steps=view == "steps"), _LARGE_ANSWERS_KEPT)
            for view in ("net", "steps")
        }

    def intervals(self, limit: int) -> Listing:
        with Client() as client:
            summaries = client.log(self.workspace, limit=limit + 1)
            listed = [Listed.of(summary, _revision(client, summary)) for summary in summaries[:limit]]
        return Listing(self.workspace, listed, len(summaries) > limit)

    def answer(self, question: Question) -> object:
        which = question.interval, question.revision
        match question.about:
            case "intervals":
                return self.intervals(question.limit)
            case "overview":
                return self.activity(*which).overview
            case "events":
                return self.activity(*which).events[question.lane]
            case "verification":
                return self.verification(*which)
            case "net" | "steps":
                return self.changes[question.about](*which).listed
            case "graph":
                return self.graph(*which).drawing
            case "edge":
                return self.graph(*which).records(question.key)
            case "diff":
                with Client() as client:
                    return self.changes[question.view](*which).diff(client, question.key)
