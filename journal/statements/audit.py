"""The agent audit record (draft-gilda-audit-agent-audit-record-00), as far as Observer writes it.

Writer and reader share what follows from a record's other members.
"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from journal.canonical import Digest, Time
from journal.statements.effect import Scope, Text, Write
from journal.statements.envelope import Part, Subject, plain_digest

PREDICATE_TYPE = "https://probityai.github.io/agent-evidence-vectors/predicate/v1/agent-audit-record"
UNATTRIBUTED = "unattributed"

Nothing = Annotated[tuple[str, ...], Meta(max_length=0)]
Network = Literal["no_network", "allowlist", "unsafe_bypass_egress"]
Basis = Literal["substrate-covered", "producer-asserted"]
Reported = Literal["permit", "deny"]
Observed = Literal["occurred", "none", "unknown"]
Agreement = Literal["agree", "disagree", "not-exercised", "indeterminate"]


class _Closed(Part, frozen=True, forbid_unknown_fields=True):
    """The draft has further members, with rules that Observer does not check. None may pass unnoticed."""


class Agent(_Closed, frozen=True):
    id: str
    credential_digest: Digest
    authentication: Literal["none"]
    signers: Nothing


class Delegation(_Closed, frozen=True):
    subject: str
    subject_kind: Literal["user"]
    authority_digest: Digest


class Resource(_Closed, frozen=True):
    kind: Literal["path", "uri"]
    id: str
    binding: Literal["digest-bound", "not-bindable"]
    arguments_digest: Digest | UnsetType = UNSET


class Decision(_Closed, frozen=True):
    action: str
    request_digest: Digest
    reported: Reported
    decision_point_id: str
    policy_digest: Digest
    reported_at: Time
    operation_key: Text | UnsetType = UNSET


class Interval(_Closed, frozen=True):
    before_root: Digest
    after_root: Digest
    base_resolution: Literal["supplied"]
    opened_at: Time
    sealed_at: Time


class AttributedWrite(Write, frozen=True):
    request_digest: str


class Effect(_Closed, frozen=True):
    observed: Observed
    interval: Interval
    path_scope: list[str]
    writes: list[AttributedWrite]


class Correlation(_Closed, frozen=True):
    id: str
    scope: Literal["producer"]
    time_basis: Literal["asserted"]


class Posture(_Closed, frozen=True):
    reported: Network
    reported_digest: Digest
    observed: Network
    observed_digest: Digest
    assessed_at: Time
    agreement: Literal["agree", "disagree"]


class Coverage(_Closed, frozen=True):
    scope_complete: bool
    gaps: list[str]


class Observation(_Closed, frozen=True):
    vantage: Literal["below-observed", "peer"]
    coverage: Coverage


class FieldEvidence(_Closed, frozen=True):
    agent: Basis
    correlation: Basis
    decision: Basis
    delegation: Basis
    posture: Basis
    remediation: Basis
    resource: Basis


class Evaluation(_Closed, frozen=True):
    status: Literal["evaluated"]
    inputs: Nothing


class AuditRecord(_Closed, frozen=True):
    record_id: str
    # The higher tier needs a commitment to this record's id, made before its request. None is made.
    tier: Literal["voluntary"]
    hash_algorithm: Literal["sha256"]
    agent: Agent
    delegation: Delegation
    resource: Resource
    decision: Decision
    effect: Effect
    agreement: Agreement
    correlation: Correlation
    posture: Posture
    remediation: Nothing
    observation: Observation
    field_evidence: FieldEvidence
    does_not_assert: list[str]
    issued_at: Time
    evaluation: Evaluation


def request_digest(action: str, resource: Resource) -> str:
    bound = {"argumentsDigest": resource.arguments_digest} if resource.arguments_digest else {}
    return plain_digest({"action": action, "resourceId": resource.id, "resourceKind": resource.kind, **bound})


def observed_of(request: str, writes: list[AttributedWrite], scope: Scope) -> Observed:
    if any(write.request_digest == request for write in writes):
        return "occurred"
    return "unknown" if any(each.request_digest == UNATTRIBUTED and each.path in scope for each in writes) else "none"


def agreement_of(reported: Reported, observed: Observed) -> Agreement:
    if observed == "unknown":
        return "indeterminate"
    if observed == "occurred":
        return "agree" if reported == "permit" else "disagree"
    return "not-exercised" if reported == "permit" else "agree"


def subjects_of(record: AuditRecord) -> list[Subject]:
    return [
        Subject({"sha256": record.decision.request_digest}, record.record_id),
        Subject({"sha256": record.effect.interval.after_root}, f"{record.record_id}/after"),
    ]
