"""Observed Effect's times are whole seconds. These are the ticks of the clock around a true time."""

from journal import clock


def tick_before(time: str) -> str:
    """The start of the second that holds `time`."""
    return f"{time[:19]}.000000Z"


def tick_after(time: str, ticks: int = 1) -> str:
    return clock.later(tick_before(time), ticks)
