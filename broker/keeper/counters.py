"""What the broker has done since it started."""

import threading


class Counters:
    """Any thread may count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[tuple[str, str], int] = {}

    def add(self, name: str, kind: str, count: int = 1) -> None:
        with self._lock:
            self._counts[name, kind] = self._counts.get((name, kind), 0) + count

    def of(self, name: str, kinds: tuple[str, ...]) -> dict[str, int]:
        return {kind: self._counts.get((name, kind), 0) for kind in kinds}
