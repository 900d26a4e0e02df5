"""Judging anyone's Observed Effect statement: first whether it is well-formed, then whether its claims hold."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from msgspec import UNSET

from journal.canonical import encode
from journal.signatures import is_signed_by
from journal.statements.effect import (
    PREDICATE_TYPE,
    Effect,
    PriorCommitment,
    Read,
    Scope,
    chain_faults,
    gaps_in_scope,
    tier_of,
    why_voluntary,
)
from journal.statements.envelope import Received, Subject
from journal.statements.strict_json import Invalid, Malformed, shaped
from journal.statements.window import GLOB_CHARACTERS

_ODD_SEGMENT = re.compile(r"/\.{0,2}(/|\Z)")


class JudgedEffect(NamedTuple):
    effect: Effect
    key: str
    # Reads of bytes whose range digest could not be recomputed, for want of the blob.
    unchecked_reads: int


def judge_effect(received: Received, keys: Sequence[bytes], blobs: Sequence[bytes] = ()) -> JudgedEffect:
    """Raises `Malformed` or `Invalid` at the first fault. `blobs` are contents that the consumer holds."""
    effect = shaped(received.predicate(PREDICATE_TYPE), Effect, "the predicate")
    held = {_digest(effect, blob): blob for blob in blobs}
    for faults in (
        _digest_faults(effect, received.statement.subject),
        _time_faults(effect),
        _path_faults(effect),
        _write_faults(effect),
        _read_faults(effect, held),
        _coverage_faults(effect),
        _observation_faults(effect),
        _dual_value_faults(effect),
    ):
        if fault := next(faults, None):
            raise Malformed(fault)
    key = received.signer_among(keys)
    if fault := next(_claim_faults(effect, keys), None):
        raise Invalid(fault)
    return JudgedEffect(effect, key, sum(bool(row.byte_range) and row.blob_digest not in held for row in effect.reads))


def _digest(effect: Effect, data: bytes) -> str:
    return hashlib.new(effect.hash_algorithm, data).hexdigest()


def _empty_tree(effect: Effect) -> str:
    return _digest(effect, b"tree 0\0")


def _digest_faults(effect: Effect, subjects: list[Subject]) -> Iterator[str]:
    interval, empty_tree = effect.interval, _empty_tree(effect)
    is_digest = re.compile(f"[0-9a-f]{{{len(empty_tree)}}}").fullmatch
    # Every other root must equal one of these.
    for digest in (
        interval.before_root,
        *(row.post_state_digest for row in effect.writes),
        *(row.blob_digest for row in effect.reads),
        *(row.range_digest for row in effect.reads if row.range_digest is not UNSET),
    ):
        if not is_digest(digest):
            yield f"'{digest}' is no {effect.hash_algorithm} digest in lowercase hex"
    if [subject.digest for subject in subjects] != [{effect.hash_algorithm: interval.after_root}]:
        yield f"the only subject should be the after-root {interval.after_root}, by {effect.hash_algorithm} alone"
    if interval.base_resolution == "empty-tree" and interval.before_root != empty_tree:
        yield f"the empty tree's root is {empty_tree}, but the before-root is {interval.before_root}"


def _time_faults(effect: Effect) -> Iterator[str]:
    opened, sealed = effect.interval.opened_at, effect.interval.sealed_at
    prior, spans = effect.observation.prior_commitment, effect.observation.coverage.unobserved_intervals or []
    bounds = [bound for span in spans for bound in (span.start, span.end)]
    for time in (opened, sealed, effect.issued_at, *([prior.committed_at] if prior else []), *bounds):
        try:
            datetime.fromisoformat(time)
        except ValueError:
            yield f"{time} is no time"
    if not opened < sealed <= effect.issued_at:
        yield f"it should be opened ({opened}), then sealed ({sealed}), then issued ({effect.issued_at})"
    if any(earlier >= later for earlier, later in pairwise(bounds)):
        yield "the unobserved spans should each have a length, be in order, and not meet"
    if bounds and not (opened <= bounds[0] and bounds[-1] <= sealed):
        yield "an unobserved span lies outside the interval"


def _path_faults(effect: Effect) -> Iterator[str]:
    folders = (*effect.path_scope, *effect.observation.coverage.gaps)
    for path in (
        *(folder.removesuffix("/") for folder in folders if folder != "/"),
        *(row.path for row in effect.reads),
        *(row.path for row in effect.writes),
    ):
        if not path.startswith("/") or _ODD_SEGMENT.search(path):
            yield f"the path '{path}' is not absolute and normalized"
    for folder in filter(GLOB_CHARACTERS.search, effect.path_scope):
        yield f"the scope '{folder}' is a pattern, and should be a literal path"


def _write_faults(effect: Effect) -> Iterator[str]:
    if bool(effect.writes) != (effect.mutation == "observed"):
        yield f"the mutation is '{effect.mutation}', but the number of writes is {len(effect.writes)}"
    yield from chain_faults(effect.interval.before_root, effect.writes, effect.interval.after_root)


def _read_faults(effect: Effect, held: Mapping[str, bytes]) -> Iterator[str]:
    before = effect.interval.before_root
    roots = {before, *(row.post_state_digest for row in effect.writes)}
    began_empty = before == _empty_tree(effect)
    for number, row in enumerate(effect.reads):
        if row.pre_state_digest not in roots:
            yield f"read {number} was taken against {row.pre_state_digest}, which is no root of this interval"
        if row.read_state != "bytes-read":
            if row.byte_range is not UNSET or row.range_digest is not UNSET:
                yield f"read {number} is '{row.read_state}', so it cannot have a range"
        elif began_empty and row.pre_state_digest == before:
            yield f"read {number} took bytes out of the empty tree"
        elif fault := _range_fault(effect, row, held.get(row.blob_digest)):
            yield f"read {number} {fault}"


def _range_fault(effect: Effect, row: Read, blob: bytes | None) -> str | None:
    if row.byte_range is UNSET or row.range_digest is UNSET:
        return "took bytes, but lacks their range or its digest"
    start, end = row.byte_range.start, row.byte_range.end
    if end <= start:
        return "has an empty range"
    if blob is None:
        return None
    bound = b"%d\0%d\0%d\0%s" % (len(blob), start, end, blob[start:end])
    return None if end <= len(blob) and row.range_digest == _digest(effect, bound) else "does not match its blob"


def _coverage_faults(effect: Effect) -> Iterator[str]:
    coverage = effect.observation.coverage
    is_located = coverage.gaps or coverage.unobserved_intervals
    if coverage.not_established:
        if coverage.scope_complete or is_located:
            yield "coverage is not established, and yet it is called complete or its gaps are located"
    elif not coverage.scope_complete:
        if not is_located:
            yield "coverage is incomplete, and no gap is named"
    elif coverage.unobserved_intervals or gaps_in_scope(coverage, effect.path_scope):
        yield "coverage is called complete beside a gap in the scope"


def _committed_bytes(effect: Effect, prior: PriorCommitment) -> bytes:
    return encode(
        {
            "authorityDigest": effect.authority_digest,
            "beforeRoot": effect.interval.before_root,
            "intervalId": effect.interval_id,
            "witnessNonce": prior.witness_nonce,
        }
    )


def _observation_faults(effect: Effect) -> Iterator[str]:
    observation = effect.observation
    prior, runtime = observation.prior_commitment, observation.runtime
    if observation.vantage == "below-observed":
        if observation.origin != "first-hand":
            yield f"the vantage below-observed needs the origin first-hand, not {observation.origin}"
        if not prior:
            yield "the vantage below-observed needs a prior commitment"
    if observation.origin not in ("self", "first-hand") and not (runtime and runtime.platform == "software-only"):
        yield f"the origin {observation.origin} needs the platform software-only"
    if prior and prior.commitment_digest != hashlib.sha256(_committed_bytes(effect, prior)).hexdigest():
        yield "the commitment's digest is not that of authority, before-root, id and nonce"


def _dual_value_faults(effect: Effect) -> Iterator[str]:
    determined = {
        "writes.count": str(len(effect.writes)),
        "reads.count": str(len(effect.reads)),
        "pathScope.count": str(len(effect.path_scope)),
        "interval.beforeRoot": effect.interval.before_root,
        "interval.afterRoot": effect.interval.after_root,
        "authorityDigest": effect.authority_digest,
    }
    for row in effect.dual_values:
        observed, reported = row.observed_value, row.reported_value
        agreement = "agree" if observed == reported else "disagree" if observed and reported else "one-sided"
        if not observed and not reported:
            yield f"the fact {row.fact} has no value on either side"
        if row.agreement != agreement:
            yield f"the agreement on {row.fact} should be {agreement}, but is {row.agreement}"
        if observed != determined.get(row.fact, observed):
            yield f"the statement's own {row.fact} is {determined[row.fact]}, but it claims '{observed}'"


def _claim_faults(effect: Effect, keys: Sequence[bytes]) -> Iterator[str]:
    observation, scope = effect.observation, Scope(effect.path_scope)
    if prior := observation.prior_commitment:
        if not any(is_signed_by(key, _committed_bytes(effect, prior), bytes.fromhex(prior.sig)) for key in keys):
            yield "the prior commitment has no valid signature by a trusted key"
        if prior.committed_at >= effect.interval.opened_at:
            yield f"the commitment ({prior.committed_at}) is not before the opening ({effect.interval.opened_at})"
        if prior.keyid in observation.observed_signers:
            yield f"the committing key {prior.keyid} is one of the observed party's"
    for row in effect.writes:
        if row.in_scope != (row.path in scope):
            yield f"the write to '{row.path}' is marked as {'inside' if row.in_scope else 'outside'} the scope, wrongly"
        if not row.in_scope and effect.tier == "authoritative":
            yield f"an authoritative statement cannot hold the write to '{row.path}', outside its scope"
    if effect.tier != (tier := tier_of(observation, effect.path_scope)):
        why = next(why_voluntary(observation, effect.path_scope), "nothing in it is missing")
        yield f"the tier should be {tier}, but is {effect.tier}: {why}"
    if effect.tier == "authoritative" and not (effect.reads or effect.writes):
        yield "an authoritative statement needs a read or a write"
