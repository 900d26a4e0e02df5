"""Waking a sleeping thread costs its caller more than most requests do, so a server stays awake for the next one."""

import os
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_AWAKE_SECONDS = 0.0002 if len(os.sched_getaffinity(0)) > 1 else 0


def stay_awake_for(attempt: Callable[[], T]) -> T:
    """Repeats `attempt` for an instant, until it finds something."""
    until = monotonic() + _AWAKE_SECONDS
    while not (found := attempt()) and monotonic() < until:
        pass
    return found
