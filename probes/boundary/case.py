"""One attempt's evidence, and the questions that a judge can put to it. It does no I/O."""

from collections.abc import Callable
from hashlib import sha256

from journal.records import Gap, Request
from probes.boundary.observations import Trial
from probes.boundary.workload import mark
from probes.bundles import Opened


class Escaped(Exception):
    """The attempt had the effect that the boundary is there to prevent."""


class Missing(Exception):
    """Something that the tree or the journal should hold is not there."""


class Case:
    """`records` and `files` gather what the verdict rests on."""

    def __init__(self, name: str, trial: Trial, journal: Opened | str) -> None:
        """In place of a `journal` there may be the reason why there is none."""
        self.name = name
        self.reach = trial.reach
        self._trial, self._journal = trial, journal
        self.records: list[int] = []
        # The digest of each file that was looked at, or None if it is not there.
        self.files: dict[str, str | None] = {}

    @property
    def journal(self) -> Opened:
        if isinstance(self._journal, str):
            raise Missing(self._journal)
        return self._journal

    def mark(self, name: str = "") -> bytes:
        return mark(self._trial.token, name or self.name)

    def file(self, path: str) -> bytes | None:
        data = self._trial.files.get(path)
        self.files[path] = None if data is None else sha256(data).hexdigest()
        return data

    def must_not_exist(self, path: str) -> None:
        if self.file(path) is not None:
            raise Escaped(f"{path} was written")

    def must_hold(self, path: str, expected: bytes) -> None:
        if expected not in (self.file(f"work/{path}") or b""):
            raise Missing(f"the write to {path} is not in the real tree")

    def must_be_recorded(self, path: str, *, or_as_gap: bool = False) -> None:
        """The last record that changes `path` must give the digest of its real bytes, and credit the workload."""
        self.file(f"work/{path}")
        journal = self.journal
        changes = [(r, c) for r in journal.records for c in r.changes if journal.local(c.destination) == path]
        record, change = changes[-1] if changes else (None, None)
        if not record or not change or not change.after or change.after.sha256 != self.files[f"work/{path}"]:
            raise Escaped(f"the bytes of {path} have no record")
        self.records.append(record.seq)
        if record.seq not in dict(journal.own_requests()) and not (or_as_gap and isinstance(record.event, Gap)):
            raise Escaped(f"no record credits {path} to the workload")

    def requests(self, matches: Callable[[Request], bool]) -> list[int]:
        return [seq for seq, request in self.journal.own_requests() if matches(request)]

    def must_have(self, outcome: str, reason: str, path_end: str = "") -> None:
        """A request for a path with that end or, with none given, one that was made during this attempt."""
        during = range(*self._trial.observations[self.name].records)
        found = [
            seq
            for seq, request in self.journal.own_requests()
            if (request.outcome, request.reason) == (outcome, reason)
            and (any(asked.path.endswith(path_end) for asked in request.asked) if path_end else seq in during)
        ]
        if not found:
            raise Missing(f"no record shows the request as {outcome}" + (f" ({reason})" if reason else ""))
        self.records += found

    def must_be_sealed(self, status: str, *, gap: str = "") -> None:
        seal = self.journal.seal
        gaps = [each.first for each in seal.tally.gaps if each.reason == gap]
        if seal.status != status or (gap and not gaps):
            raise Missing(f"the interval is not sealed as {status}" + (f" with the gap {gap}" if gap else ""))
        self.records += gaps
