"""What a graph leaves out: actions without a resource, and channels without a record."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from broker.protocol.graph import Action, Participant
from journal.intervals import LIMITS_OF_CLAIM, MAX_EXAMPLES
from observer.graph.model import Attribution, Unseen

# Limits of claim that are about trust, and hide no meeting.
_NO_CHANNELS = frozenset({"intent", "host", "clock", "witness", "launch", "custody"})
# Most telling first. A limit that is in neither list is given in the seal's own words.
_CHANNELS = {
    "confinement": "all that an unconfined client did around the broker",
    "reads": "what read-only runs and clients read",
    "network": "hosts and traffic on the open network",
    "scratch": "all in scratch folders",
    "returned-state": "credentials and history that went back to the host",
    "traffic": "what was sent over recorded connections",
    "other-channels": "agents' output, and places outside their workspaces",
    "host-sockets": "sockets that the host made in a workspace",
    "unfinished-bytes": "bytes that were only mapped, had no name, or were overwritten before a close",
    "late-writes": "writes to a replaced file after the seal",
    "unstamped-edits": "outside writes through a lasting shared mapping",
}
# These gaps say what happened to which path, and are drawn.
_DRAWN_GAPS = frozenset({"outside-change", "outside-touch", "git-index-refresh", "conflict"})


def attribution_of(actions: Sequence[Action]) -> Attribution:
    """A gap that hides an unknown number of actions is no action, but an unseen channel."""
    drawn = (each for each in actions if len(each.traced) <= bool(each.to))
    counted = [each for each in drawn if each.op != "gap" or each.reason in _DRAWN_GAPS]
    without = Counter(each.op for each in counted if not each.path)
    carrying = len(counted) - without.total()
    return Attribution(len(counted), carrying, carrying / len(counted) if counted else None, dict(without))


def unseen_by(participants: Sequence[Participant], actions: Sequence[Action]) -> Iterator[Unseen]:
    yield from _gaps(actions)
    if still_open := [each.id for each in participants if each.status == "open"]:
        yield Unseen("open", "what is still to come in open intervals", still_open)
    if in_part := [each.id for each in participants if not each.is_whole]:
        yield Unseen("in-part", "the rest of what agents did who are shown in part", in_part)
    if piped := {agent: None for each in participants if each.parent for agent in (each.parent, each.id)}:
        what = "pipes, arguments and exit statuses between a parent and its delegates"
        yield Unseen("pipes", what, [each.id for each in participants if each.id in piped])
    for limit in (*_CHANNELS, *sorted({limit for each in participants for limit in each.limits} - _CHANNELS.keys())):
        limited = [each for each in participants if limit in each.limits]
        if limited and limit not in _NO_CHANNELS:
            places = sorted({place for each in limited for place in each.limits[limit]})
            what = _CHANNELS.get(limit) or LIMITS_OF_CLAIM.get(limit, limit)
            yield Unseen(limit, what, [each.id for each in limited], places)
    yield Unseen("metadata", "listings, attributes, locks, and reads of a version after the first")
    yield Unseen("bystanders", "reads by people, by programs outside a run, and by read-only runs that changed nothing")
    yield Unseen("between-intervals", "edits while no interval was open: their versions have no writer")


def _gaps(actions: Sequence[Action]) -> Iterator[Unseen]:
    by_reason = defaultdict(list)
    for action in actions:
        if action.outcome in ("gap", "outside") and action.reason not in _DRAWN_GAPS:
            by_reason[action.reason].append(action)
    for reason, gaps in by_reason.items():
        records = len({(gap.chain, gap.record) for gap in gaps})
        agents = sorted({gap.concerns for gap in gaps})
        places = list(dict.fromkeys(gap.path or gap.chain for gap in gaps))[:MAX_EXAMPLES]
        what = f"what {'a gap' if records == 1 else f'{records:,} gaps'} of reason {reason} may hide"
        yield Unseen(f"gap:{reason}", what, agents if all(agents) else [], places)
