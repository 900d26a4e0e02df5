"""Lost updates: a request rests on a version that somebody else has replaced since."""

from collections.abc import Mapping, Sequence
from itertools import islice

from broker.derived import Derived
from broker.protocol.operations import Operation, Remove, Rename, Write, paths_of
from broker.seam import STALE
from journal.canonical import SHORT_ID
from journal.errors import Denied
from journal.intervals import Commitment
from journal.paths import below
from journal.records import OUTSIDE, Race, Request
from journal.storage.archive import commitment_in
from journal.storage.frames import Kind
from journal.storage.history import CHANGED, LAST, History
from journal.storage.journal import Journal

# Changes of mode may stand between a version and its writer. Beyond this many, it counts as unknown.
_LOOKED_AT = 100
_WRITING = ("write", "rename")


class Races:
    """`reserved` are the paths that a view is about to replace. Paths are the chain's."""

    def __init__(self, journal: Journal, reserved: Mapping[str, str]) -> None:
        self._journal, self._reserved = journal, reserved

    def of(self, interval: str, basis: Mapping[str, str], *, is_promised: bool) -> tuple[Race, ...]:
        """`basis` holds the version that the interval's actor knows of each path."""
        races, others = [], self._journal.intervals.keys() - {interval}
        for path, read in basis.items():
            entry = self._journal.tree.entry(path)
            if entry and entry.sha256 not in (None, read):
                races.append(self._with_writer(Race(path, read, entry.sha256, OUTSIDE), interval))
            elif not is_promised and (other := self._reserved.get(path, interval)) in others:
                races.append(Race(path, read, None, self._journal.intervals[other].commitment.actor, other))
        return tuple(races)

    def _with_writer(self, race: Race, asking: str) -> Race:
        """The last other one to write there: the asking interval may have appended since."""
        records = History(self._journal, LAST).naming(CHANGED, race.path, 0, LAST, newest_first=True)
        for record in islice(records, _LOOKED_AT):
            interval = record.event.interval if isinstance(record.event, Request) else None
            made = [change for change in record.changes if change.op in _WRITING and change.destination == race.path]
            replaced = [change.before.sha256 for change in made if change.before]
            if made and (interval != asking or race.read in replaced):
                return Race(race.path, race.read, race.found, record.actor, interval, record.seq)
        return race

    def denial(self, races: Sequence[Race], prefix: str) -> Denied:
        race, who = races[0], "somebody outside"
        if signed := race.interval and self._journal.signed(Kind.COMMITMENT, race.interval):
            commitment = commitment_in(signed)
            who = f"{commitment.authority.name} ({commitment.whole_run[0][:SHORT_ID]})"
        did = "is changing it" if race.found is None else "has changed it"
        return Denied(
            STALE,
            f"'{below(prefix, race.path)}' is not as it was read: {who} {did}. Read it again, or see --derived",
        )


def expected_by(operation: Operation, commitment: Commitment) -> str | None:
    """Of its last path. What was only read of a derived file counts for nothing."""
    if not isinstance(operation, Write | Remove | Rename) or not operation.expect:
        return None
    is_free = operation.may_race and Derived(commitment.authority).covers(paths_of(operation)[-1], commitment.opener)
    return None if is_free else operation.expect
