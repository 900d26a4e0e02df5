"""A sealed interval as one audit record for each decision: on a request, or on a connection."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import UNSET

from journal.authority import Network
from journal.canonical import encode
from journal.records import Connection, Peer, Record, Request
from journal.statements import audit
from journal.statements.effect import Scope
from journal.statements.envelope import STATEMENT_TYPE, Statement, plain_digest
from journal.statements.window import Step, Window, endpoint, portable

_POSTURES: dict[Network, audit.Network] = {"none": "no_network", "proxy": "allowlist", "open": "unsafe_bypass_egress"}
_ONLY_FILES = "whether the connection came about: the effect is about files only"
_TAKEN_BACK = "that the writes reached the real tree: the broker could not apply them"


class _Asked(NamedTuple):
    """What was decided on, and how."""

    action: str
    resource: audit.Resource
    reported: audit.Reported
    peer: Peer
    id: str = ""


def audit_statements(window: Window, origin: str, now: str) -> Iterator[bytes]:
    """The canonical bytes of each. `origin` names the broker."""
    writer = _Writer(window, origin, now, window.unapplied())
    root, since = window.commitment.before_root, window.commitment.time
    for record, steps in window.steps():
        if asked := _asked_in(record, window):
            made = writer.record(
                record, asked, steps, audit.Interval(root, record.root, "supplied", since, record.time)
            )
            yield encode(Statement(STATEMENT_TYPE, audit.subjects_of(made), audit.PREDICATE_TYPE, made))
        root, since = record.root, record.time


def _asked_in(record: Record, window: Window) -> _Asked | None:
    event, commitment = record.event, window.commitment
    if not isinstance(event, Request | Connection) or event.interval != commitment.interval:
        return None
    if isinstance(event, Connection):
        place = audit.Resource("uri", endpoint(event), "not-bindable")
        return _Asked("connect", place, "permit" if event.outcome == "allowed" else "deny", commitment.opener)
    if event.outcome == "dropped":
        # It never arrived, so nothing was decided.
        return None
    paths = [window.absolute(each.path) for each in event.changes] or [window.asked(each.path) for each in event.asked]
    path = paths[0] if len(paths) == 1 else posixpath.commonpath(paths or [window.scope])
    action = "+".join(dict.fromkeys(each.op for each in event.changes or event.asked)) or "request"
    resource = audit.Resource("path", path, "digest-bound", event.digest)
    return _Asked(action, resource, "deny" if event.outcome == "denied" else "permit", event.peer, portable(event.id))


def _posture_of(window: Window) -> audit.Posture:
    """What the launcher reported, beside what the broker found. Nothing holds an unconfined client back."""
    commitment, launch = window.commitment, window.commitment.authority.launch
    reported = launch.network if launch else "open"
    observed = commitment.confinement.network if commitment.confinement else "open"
    reach = {"hosts": launch.hosts if launch else (), "forward": launch.forward if launch else ()}
    return audit.Posture(
        _POSTURES[reported],
        plain_digest({"network": reported, **reach}),
        _POSTURES[observed],
        plain_digest({"network": observed, **reach}),
        commitment.time,
        "agree" if reported == observed else "disagree",
    )


class _Writer:
    """Holds what all of an interval's records have in common."""

    def __init__(self, window: Window, origin: str, now: str, unapplied: set[int | None]) -> None:
        self._commitment = commitment = window.commitment
        self._origin, self._now, self._unapplied = origin, now, unapplied
        self._path_scope, self._scope, self._limits = [window.scope], Scope([window.scope]), window.limits
        authority = commitment.authority
        self._delegation = audit.Delegation(f"uid:{authority.principal}", "user", authority.digest)
        run = commitment.whole_run[0]
        self._correlation = audit.Correlation(f"urn:observer:{run}", "producer", "asserted")
        self._posture = _posture_of(window)
        # To list an interval's gaps in each of its records would take their product in space.
        gaps = [window.scope] if window.seal.tally.gaps else window.scratch
        self._observation = audit.Observation(window.vantage, audit.Coverage(not gaps, gaps))
        self._evidence = audit.FieldEvidence(
            agent="substrate-covered",
            correlation="producer-asserted",
            decision="substrate-covered",
            delegation="producer-asserted",
            posture="substrate-covered" if commitment.confinement else "producer-asserted",
            remediation="producer-asserted",
            resource="substrate-covered",
        )

    def record(self, record: Record, asked: _Asked, steps: list[Step], interval: audit.Interval) -> audit.AuditRecord:
        request, is_unapplied = audit.request_digest(asked.action, asked.resource), record.seq in self._unapplied
        writes = [audit.AttributedWrite(*step, True, audit.UNATTRIBUTED if is_unapplied else request) for step in steps]
        observed = audit.observed_of(request, writes, self._scope)
        further_limits = {_ONLY_FILES: isinstance(record.event, Connection), _TAKEN_BACK: is_unapplied}
        policy = self._commitment.authority.digests.policy
        return audit.AuditRecord(
            record_id=f"urn:observer:{self._commitment.interval}:{record.seq}",
            tier="voluntary",
            hash_algorithm="sha256",
            agent=audit.Agent(record.actor, plain_digest(asked.peer), "none", ()),
            delegation=self._delegation,
            resource=asked.resource,
            decision=audit.Decision(
                asked.action, request, asked.reported, self._origin, policy, record.time, asked.id or UNSET
            ),
            effect=audit.Effect(observed, interval, self._path_scope, writes),
            agreement=audit.agreement_of(asked.reported, observed),
            correlation=self._correlation,
            posture=self._posture,
            remediation=(),
            observation=self._observation,
            field_evidence=self._evidence,
            does_not_assert=[*self._limits, *(limit for limit, applies in further_limits.items() if applies)],
            issued_at=self._now,
            # A decision rests on the authority alone, which is fixed and cannot go stale.
            evaluation=audit.Evaluation("evaluated", ()),
        )
