"""What one sealed interval has to tell, receipt by receipt, before any of it is linked or signed."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from journal.canonical import digest, encode
from journal.disclosure import Concealed
from journal.entries import Change, Entry, is_folder
from journal.paths import below, join
from journal.receipts import names
from journal.receipts.reversals import Past, hash_of, reversed_by, touched
from journal.receipts.shapes import Authorization, Outcome, Risk, StateChange, Target
from journal.records import INCOMPLETE_REASONS, Asked, Connection, Delegation, Gap, Peer, Reads, Record, Request
from journal.statements.window import Window, endpoint, portable

Kind = tuple[str, Risk]

# The format's own types and risks where it has them.
_CREATE: Kind = "filesystem.file.create", "low"
_MODIFY: Kind = "filesystem.file.modify", "medium"
_DELETE_FOLDER: Kind = "filesystem.directory.delete", "high"
_REQUEST: Kind = "observer.request", "medium"
_BY_OPERATION: dict[str, Kind] = {
    "read": ("filesystem.file.read", "low"),
    "remove": ("filesystem.file.delete", "high"),
    "rename": ("filesystem.file.move", "medium"),
    "mkdir": ("filesystem.directory.create", "low"),
    "delegate": (names.DELEGATE, "medium"),
    **dict.fromkeys(("write", "link", "chmod", "touch", "special"), _MODIFY),
}
_SUCCESS, _UNKNOWN = Outcome("success"), Outcome("pending")


class Deed(NamedTuple):
    kind: Kind
    target: Target
    outcome: Outcome
    peer: Peer | None = None
    authorization: Authorization | None = None
    request_id: str = ""
    parameters: Concealed | None = None


class Told(NamedTuple):
    time: str
    uuid: str
    # Where the journal has it.
    reference: str
    deed: Deed


def _file(path: str) -> Target:
    return Target("filesystem", path)


def _failure(*words: str) -> Outcome:
    return Outcome("failure", portable(": ".join(filter(None, words))))


def _state_change(before: str, after: str) -> StateChange:
    return StateChange(f"sha256:{before}", f"sha256:{after}")


def _state(entry: Entry | None) -> str:
    return entry.sha256 if entry and entry.sha256 else digest("state", encode(entry))


def _references(request: Request) -> str:
    return " ".join(f"{names.PREFIX}grant:{under.grant}" for under in request.under)


def _kind_of(change: Change) -> Kind:
    if change.op == "remove" and is_folder(change.before):
        return _DELETE_FOLDER
    kind = _BY_OPERATION[change.op]
    return _CREATE if kind == _MODIFY and change.before is None else kind


class Teller:
    """`started` holds the first interval of each delegate that came to exist."""

    def __init__(self, window: Window, past: Past, started: Collection[str]) -> None:
        self.commitment, self.seal = window.commitment, window.seal
        self._window, self._past, self._started = window, past, started
        self._workspace = _file(window.absolute(self.commitment.prefix).rstrip("/"))
        self._reference = names.PREFIX + self.commitment.interval
        self._grants = {each.signed.grant.id: each.signed.grant for each in self.commitment.authority.mandates}
        self._unapplied = window.unapplied()

    def opening(self) -> Told:
        commitment = self.commitment
        deed = Deed(("observer.interval.open", "low"), self._workspace, _SUCCESS, commitment.opener)
        if command := commitment.authority.command:
            # No record says how the command ended.
            deed = deed._replace(kind=("system.command.execute", "high"), outcome=_UNKNOWN, parameters=command)
        return Told(commitment.time, names.uuid_of(self.seal.commitment), self._reference, deed)

    def sealing(self, *, run_is_whole: bool) -> Told:
        seal = self.seal
        losses: list[str] = [gap.reason for gap in seal.tally.gaps if gap.reason in INCOMPLETE_REASONS]
        losses += [] if run_is_whole else ["the run failed in its set-up"]
        error = f"incomplete: {', '.join(losses)}" if losses else None
        roots = _state_change(self.commitment.before_root, seal.after_root)
        outcome = Outcome("failure" if losses else "success", error, state_change=roots)
        deed = Deed(("observer.interval.seal", "low"), self._workspace, outcome)
        return Told(seal.time, names.uuid_of(digest("seal", encode(seal))), self._reference, deed)

    def between(self) -> Iterator[Told]:
        for record in self._window.records():
            if deeds := self._deeds_in(record):
                source, reference = hash_of(record), f"{self._reference}:{record.seq}"
                for number, deed in enumerate(deeds):
                    # A gap can concern several agents, and each receipt's id must be its own.
                    own = source + self.commitment.interval if isinstance(record.event, Gap) else source
                    yield Told(record.time, names.uuid_of(own, number), reference, deed)

    def _deeds_in(self, record: Record) -> list[Deed]:
        event, interval = record.event, self.commitment.interval
        if isinstance(event, Gap) and event.interval in (None, interval):
            # The paths are not the agent's doing, so they are not the target.
            outcome = _failure(event.reason, event.detail)
            return [Deed((names.GAP, "medium"), self._workspace, outcome)]
        if not isinstance(event, Request | Reads | Connection | Delegation) or event.interval != interval:
            return []
        if isinstance(event, Reads):
            return [self._read(path, sha256, event.peer) for path, sha256 in event.files]
        if isinstance(event, Connection):
            # It is recorded before it is tried, and the proxy is not told which process asks.
            outcome = _UNKNOWN if event.outcome == "allowed" else _failure("refused", event.detail)
            return [Deed(("observer.network.connect", "medium"), Target("network", endpoint(event)), outcome)]
        if isinstance(event, Delegation):
            outcome = _SUCCESS if event.delegate in self._started else _failure("the delegate never started")
            target = Target("observer", names.chain_id(event.delegate))
            return [Deed(_BY_OPERATION["delegate"], target, outcome, event.peer)]
        first, *rest = self._accepted(event, record.seq) or self._without_effect(event)
        return [first._replace(request_id=portable(event.id)), *rest]

    def _read(self, path: str, sha256: str, peer: Peer) -> Deed:
        outcome = Outcome("success", state_change=_state_change(sha256, sha256))
        return Deed(_BY_OPERATION["read"], _file(self._window.absolute(path)), outcome, peer)

    def _accepted(self, request: Request, seq: int) -> list[Deed]:
        reversals = reversed_by(request, self._past) if request.reverses else {}
        raced, deeds = {race.path for race in request.races}, []
        for change, path in touched(request.changes):
            before, after = (change.before, change.after) if path == change.destination else (change.after, None)
            states = _state_change(_state(before), _state(after))
            outcome = Outcome("success", reversal_of=reversals.get(path), state_change=states)
            name, risk = _kind_of(change)
            deeds.append(
                Deed(
                    (name, "high" if path in raced else risk),
                    _file(self._window.absolute(path)),
                    _UNKNOWN if seq in self._unapplied else outcome,
                    request.peer,
                    self._by_grants(request) or self._by_authority(change.op, path),
                )
            )
        return deeds

    def _without_effect(self, request: Request) -> list[Deed]:
        if request.outcome in ("accepted", "replayed"):
            return [Deed((f"observer.request.{request.outcome}", "low"), self._workspace, _SUCCESS, request.peer)]
        grants = _references(request)
        outcome = _failure(request.outcome + (grants and f" under {grants}"), request.reason, request.detail)
        places = [(_BY_OPERATION.get(each.op, _REQUEST), self._target_of(each)) for each in request.asked]
        return [Deed(kind, target, outcome, request.peer) for kind, target in places or [(_REQUEST, self._workspace)]]

    def _target_of(self, asked: Asked) -> Target:
        """In place of a path, a refused delegation has the name that the delegate would have had."""
        if asked.op == "delegate":
            return Target("observer", portable(asked.path))
        return _file(self._window.asked(asked.path))

    def _by_grants(self, request: Request) -> Authorization | None:
        """Each of them had to consent, so they hold together from the last issue to the first expiry."""
        scopes = tuple(dict.fromkeys(portable(scope) for under in request.under for scope in under.scopes))
        if not scopes:
            return None
        grants = [self._grants[under.grant] for under in request.under]
        since, until = max(grant.issued for grant in grants), min(grant.expires for grant in grants)
        return Authorization(scopes, since, until, _references(request))

    def _by_authority(self, operation: str, path: str) -> Authorization:
        authority, prefix = self.commitment.authority, self.commitment.prefix
        covering = (scope for scope in authority.policy.scope if below(join(prefix, scope), path) is not None)
        scope = portable(f"{operation}:{next(covering, '.')}")
        return Authorization((scope,), self.commitment.time, authority.expires)
