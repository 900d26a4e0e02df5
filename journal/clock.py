"""Times as evidence spells them."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def _spell(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def now() -> str:
    return _spell(datetime.now(UTC))


def at(nanoseconds: int) -> str:
    return _spell(_EPOCH + nanoseconds // 1000 * _MICROSECOND)


def later(time: str, seconds: int) -> str:
    return _spell(datetime.fromisoformat(time) + timedelta(seconds=seconds))


@lru_cache(maxsize=4)
def nanoseconds(time: str) -> int:
    return (datetime.fromisoformat(time) - _EPOCH) // _MICROSECOND * 1000
