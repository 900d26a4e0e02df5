"""Which committed versions of protected paths an agent put into git.

A run may check out what was committed before it. Without this list, one run could commit a version for the next.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import msgspec

from broker.protocol.address import state_home
from journal.authority import Committed
from journal.errors import Damaged
from journal.storage import durable


class _Ledger(msgspec.Struct):
    version: int = 1
    by_agents: set[Committed] = set()
    # For each run that has not been seen to end: what git held when it began.
    under_way: dict[str, set[Committed]] = {}
    # What git held when the last run began, and the digest of the state that it was read in.
    held: tuple[Committed, ...] = ()
    state: str = ""


def _is_running(run: str) -> bool:
    return os.path.exists(f"/proc/{run}")


class Provenance:
    """Of one repository, named by its common git folder. `held` lists the versions that git holds now.

    That takes long, so its last answer counts for as long as `state` is the same. While git cannot say, nothing is
    trusted and no run counts as looked at.
    """

    def __init__(self, repository: str, state: str, held: Callable[[], tuple[Committed, ...] | None]) -> None:
        self._path = Path(state_home(), "observer-launcher", sha256(os.fsencode(repository)).hexdigest()[:32] + ".json")
        self._held = held
        self._state, ledger = sha256(state.encode(errors="replace")).hexdigest(), self._read()
        self._at_start = ledger.held if ledger.state == self._state and not ledger.under_way else held()

    def _read(self) -> _Ledger:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Ledger)
        except FileNotFoundError:
            return _Ledger()
        except msgspec.DecodeError:
            raise Damaged(f"{self._path} is damaged: review what agents committed here, then remove it") from None

    def _new_since(self, starts: list[set[Committed]]) -> set[Committed]:
        return {version for start in starts for version in self._at_start or () if version not in start}

    def trusted(self) -> list[Committed]:
        ledger = self._read()
        doubted = ledger.by_agents | self._new_since(list(ledger.under_way.values()))
        return [version for version in self._at_start or () if version not in doubted]

    @contextmanager
    def _changing(self) -> Iterator[_Ledger]:
        durable.make_folder(self._path.parent)
        with self._path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield (ledger := self._read())
            durable.replace_file(self._path, msgspec.json.encode(ledger))

    def begin(self) -> None:
        with self._changing() as ledger:
            if self._at_start is not None:
                killed = [ledger.under_way.pop(run) for run in list(ledger.under_way) if not _is_running(run)]
                ledger.by_agents |= self._new_since(killed)
                ledger.held, ledger.state = self._at_start, self._state
            self._before = ledger.under_way.setdefault(str(os.getpid()), set(ledger.held))

    def end(self, *, may_have_committed: bool) -> None:
        if (held := self._held() if may_have_committed else ()) is not None:
            with self._changing() as ledger:
                ledger.by_agents |= set(held) - self._before
                ledger.under_way.pop(str(os.getpid()), None)
