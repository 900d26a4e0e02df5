"""One path's history as an agent may see it: who changed it and when, with no contents, digests or processes."""

from collections.abc import Callable, Iterable
from itertools import groupby, islice
from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker.protocol.review import Step
from journal.canonical import Count, Document
from journal.entries import EntryType
from journal.errors import Refused, WrongCall
from journal.paths import path_fault
from journal.rules import Globs

# So many fit one frame, whatever their paths.
MAX_EVENTS = 100

Action = Literal["created", "changed", "removed", "moved here", "moved away"]


class AskHistory(Document, frozen=True, tag="history"):
    """On a run's socket. `workspace` is one of the run's; left out, it is the first."""

    path: str
    workspace: str | None = None
    before: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_EVENTS)] = 20


class Event(Struct, frozen=True, omit_defaults=True):
    """What one record did to the path. A move's other end is left out where it is hidden or outside the workspace."""

    record: int
    time: str
    action: Action
    agent: str
    interval: str | None = None
    type: EntryType | None = None
    size: int | None = None
    other_path: str | None = None


class Past(Struct, frozen=True, omit_defaults=True):
    """Newest first. If there are older events, `next_before` is the `before` that gives them."""

    events: list[Event]
    next_before: int | None = None


def check_visible(path: str, hidden: Globs) -> None:
    """The answer is the same whether or not the path exists."""
    if fault := path_fault(path):
        raise WrongCall(f"'{path[:200]}' is no path in the workspace: {fault}")
    if hidden.match(path):
        raise Refused(f"'{path}' is hidden from this interval")


def past_of(steps: Iterable[Step], limit: int, hidden: Globs, local: Callable[[str], str | None] = str) -> Past:
    """`steps` are one path's, newest first. `local` turns their paths into the workspace's."""

    def event(of_record: list[Step]) -> Event:
        last, before = of_record[0], of_record[-1].before
        other = local(last.source or last.target)
        return Event(
            last.record,
            last.time,
            _action(last, existed=before is not None),
            last.agent,
            last.interval,
            entry.type if (entry := last.after or last.before) else None,
            last.after.size if last.after and last.after.type == "file" else None,
            other if other and not hidden.match(other) else None,
        )

    events = [event(list(same)) for _, same in islice(groupby(steps, lambda step: step.record), limit + 1)]
    return Past(events[:limit], events[limit - 1].record if len(events) > limit else None)


def _action(step: Step, *, existed: bool) -> Action:
    if step.after is None:
        return "moved away" if step.target else "removed"
    return "moved here" if step.source else "changed" if existed else "created"
