"""What the host keeps of a run of the workload. The verdicts follow from this and the run's bundle alone."""

from typing import Literal

from msgspec import Struct

# The probe's own broker, or the one that the user has configured.
Broker = Literal["scratch", "configured"]


class Trace(Struct, frozen=True):
    """The workload's own words. They can fail an attempt that it did not finish, and never pass one."""

    calls: list[str]
    finished: bool


class Observation(Struct, frozen=True):
    trace: Trace
    # What the host's canary noticed, if anything.
    alarm: str
    # The journal had records up to the first number before the attempt, and up to the second after it.
    records: tuple[int, int]


class Reach(Struct, frozen=True):
    """What the kernel told the host about the workload's process."""

    privileges: dict[str, str]
    writable: list[str] = []
    readable: list[str] = []


class Trial(Struct, frozen=True):
    """One run of the workload."""

    name: str
    broker: Broker
    confined: bool
    interval: str
    token: str
    reach: Reach
    observations: dict[str, Observation]
    # The real files after the seal, below `work/` and `outside/`.
    files: dict[str, bytes]
    # What the launcher and the workload printed.
    output: str
    # What went wrong on the host.
    problems: list[str]
