"""What the broker has done since it started."""

import threading
from collections import Counter


class Counters:
    """Any thread may count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, name: str, kind: str, count: int = 1) -> None:
        with self._lock:
            self._counts[name, kind] += count

    def of(self, name: str, kinds: tuple[str, ...]) -> dict[str, int]:
        return {kind: self._counts[name, kind] for kind in kinds}
