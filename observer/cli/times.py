"""Times as people read and type them."""

import re
from argparse import ArgumentTypeError, Namespace
from datetime import UTC, datetime, timedelta

from journal import clock
from observer.cli.output import plural

_UNITS = {
    "year": 365 * 86400,
    "month": 30 * 86400,
    "week": 7 * 86400,
    "day": 86400,
    "hour": 3600,
    "minute": 60,
    "second": 1,
}
_SHORT = {
    "y": "year",
    "w": "week",
    "d": "day",
    "h": "hour",
    "m": "minute",
    "min": "minute",
    "s": "second",
}


def shown(time: str, *, relative: bool) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    if not relative or seconds < 0:
        return time[:19].replace("T", " ") + " UTC"
    # As git does, 90 minutes is not yet an hour or two.
    unit = next((unit for unit, length in _UNITS.items() if seconds >= 1.5 * length), "second")
    return f"{plural(round(seconds / _UNITS[unit]), unit)} ago"


def typed(text: str) -> str:
    """As evidence spells it. A time without a zone is local."""
    words, now = text.strip().lower(), datetime.now().astimezone()
    span = re.fullmatch(r"(\d{1,6})[ .]?([a-z]+?)s?(?:[ .]ago)?", words, re.ASCII)
    try:
        if words in ("today", "yesterday"):
            moment = datetime.combine(now.date() - timedelta(days=words == "yesterday"), datetime.min.time())
        elif span and (unit := _SHORT.get(span[2], span[2])) in _UNITS:
            moment = now - timedelta(seconds=int(span[1]) * _UNITS[unit])
        else:
            year_first = re.sub(r"\A(\d{4})[/.-](\d\d?)[/.-](\d\d?)", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", words)
            moment = datetime.fromisoformat(year_first.upper().replace(" UTC", "Z"))
        return clock.at(int(moment.timestamp() * 1e6) * 1000)
    except (ValueError, OverflowError, OSError):
        raise ArgumentTypeError(
            f"{text!r} is not a time such as 2h, '3 days ago', yesterday or 2027-01-31T14:00"
        ) from None


def is_relative(arguments: Namespace, is_for_a_person: bool) -> bool:
    return bool(arguments.date == "relative" or (is_for_a_person and not arguments.date))
