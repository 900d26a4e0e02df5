"""Judging an audit record of the kind that Observer writes."""

from collections.abc import Iterator, Sequence

from journal.errors import Undecidable
from journal.statements import audit
from journal.statements.effect import Scope, chain_faults
from journal.statements.envelope import Received, Subject
from journal.statements.strict_json import Malformed, shaped
from journal.statements.window import GLOB_CHARACTERS


def judge_audit_record(received: Received, keys: Sequence[bytes]) -> tuple[audit.AuditRecord, str]:
    """The record and the id of its key. Raises at the first fault."""
    predicate, key = received.predicate(audit.PREDICATE_TYPE), received.signer_among(keys)
    try:
        record = shaped(predicate, audit.AuditRecord, "the predicate")
    except Malformed as error:
        raise Undecidable(f"it is signed, but Observer judges only records shaped like its own ({error})") from None
    if fault := next(_faults(record, received.statement.subject), None):
        raise Malformed(fault)
    return record, key


def _faults(record: audit.AuditRecord, subjects: list[Subject]) -> Iterator[str]:
    decision, effect, posture, coverage = record.decision, record.effect, record.posture, record.observation.coverage
    scope = Scope(effect.path_scope)
    if bool(record.resource.arguments_digest) != (record.resource.binding == "digest-bound"):
        yield "a resource has the digest of its arguments exactly if it is digest-bound"
    if decision.request_digest != audit.request_digest(decision.action, record.resource):
        yield "the request's digest is not that of its action and resource"
    if [each.digest for each in subjects] != [each.digest for each in audit.subjects_of(record)]:
        yield "the subjects should be the request's digest and the after-root"
    yield from chain_faults(effect.interval.before_root, effect.writes, effect.interval.after_root)
    if any(map(GLOB_CHARACTERS.search, effect.path_scope)):
        yield "the scope holds a pattern"
    if any(write.in_scope != (write.path in scope) for write in effect.writes):
        yield "a write is wrongly marked as inside or outside the scope"
    if coverage.scope_complete and any(gap in scope for gap in coverage.gaps):
        yield "coverage is called complete beside a gap in the scope"
    if effect.observed != (observed := audit.observed_of(decision.request_digest, effect.writes, scope)):
        yield f"by its writes the effect should be '{observed}', but is '{effect.observed}'"
    if record.agreement != (agreement := audit.agreement_of(decision.reported, effect.observed)):
        yield f"the agreement should be {agreement}, but is {record.agreement}"
    is_same = (posture.reported, posture.reported_digest) == (posture.observed, posture.observed_digest)
    if is_same != (posture.agreement == "agree"):
        yield f"the two postures do not {posture.agreement}"
