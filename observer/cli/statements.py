"""`observer verify`, for DSSE envelopes: one in any layout, or several with one on each line."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from journal.errors import Undecidable
from journal.files import read_json, read_with
from journal.log.handover import TrustedKeys
from journal.log.heads import Trust
from journal.signatures import key_id
from journal.statements import audit
from journal.statements.audit_reader import judge_audit_record
from journal.statements.effect import why_voluntary
from journal.statements.effect_reader import judge_effect
from journal.statements.envelope import MAX_ENVELOPE_BYTES, Received
from journal.statements.strict_json import Invalid, Malformed
from observer.cli.documents import split
from observer.cli.exits import REFUSED, UNDECIDABLE, YES
from observer.cli.output import listed, plural
from observer.cli.report import Report

_HEX_KEY = re.compile("[0-9a-fA-F]{64}")
# A fault can quote a value of any length.
_MAX_FAULT_CHARACTERS = 1000
_FAILURES = {
    Malformed: ("malformed", REFUSED),
    Invalid: ("invalid", REFUSED),
    Undecidable: ("undecidable", UNDECIDABLE),
}
_ROOTS = "that the roots are those of any tree: only a bundle lets its changes be redone"


class Finding(NamedTuple):
    title: str
    facts: dict[str, object]
    keys: set[str]
    verified: list[str]
    not_checked: list[str]
    limits: list[str]
    # What makes it incomplete.
    losses: Sequence[str] = ()


def verify_statements(arguments: Namespace, lines: Iterator[bytes]) -> int:
    blobs = [Path(path).read_bytes() for path in arguments.blob or ()]
    return report_on_signed(arguments, lambda keys: _judge(split(lines, MAX_ENVELOPE_BYTES), keys, blobs))


def report_on_signed(arguments: Namespace, judge: Callable[[list[bytes]], Finding]) -> int:
    """`judge` is given the trusted keys."""
    keys, retired = _keys_of(arguments)
    try:
        found = judge(keys)
    except (Malformed, Invalid, Undecidable) as error:
        verdict, status = _FAILURES[type(error)]
        title, facts = arguments.bundle, {}
        report = Report.of_fault(str(error)[:_MAX_FAULT_CHARACTERS])
    else:
        verdict, status = ("incomplete", UNDECIDABLE) if found.losses else ("valid", YES)
        title, facts = found.title, {**found.facts, "keys": sorted(found.keys)}
        unsure = [f"that key {key} signed before it was retired" for key in sorted(found.keys & retired)]
        signed = f"signed by the trusted key {listed(sorted(found.keys))}"
        report = Report([signed, *found.verified], [*found.losses], [*found.not_checked, *unsure], found.limits)
    report.show(verdict, title, facts, as_json=arguments.json)
    return status


def _keys_of(arguments: Namespace) -> tuple[list[bytes], set[str]]:
    """The trusted keys, newest first, and the ids of the retired ones."""
    if arguments.trust:
        trusted = TrustedKeys(read_json(arguments.trust, Trust, "trust file"))
        retired = {key_id(bytes.fromhex(handover.body.old)) for handover in trusted.handovers}
        return list(trusted.by_id.values())[::-1], retired
    given = arguments.key
    return [_public_key(k) if _HEX_KEY.fullmatch(k) else read_with(k, "key file", _public_key) for k in given], set()


def _public_key(text: str) -> bytes:
    if _HEX_KEY.fullmatch(text.strip()):
        return bytes.fromhex(text)
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError("it should hold a public Ed25519 key, as PEM or as 64 hex digits")
    return key.public_bytes_raw()


def _judge(envelopes: Iterator[bytes], keys: list[bytes], blobs: list[bytes]) -> Finding:
    if (leading := next(envelopes, None)) is None:
        raise Malformed("the file is empty: it holds no statement and no receipt")
    first = Received(leading)
    if first.statement.predicate_type == audit.PREDICATE_TYPE:
        return _judge_audit_records(first, envelopes, keys)
    found = _judge_effect(first, keys, blobs)
    if next(envelopes, None):
        raise Malformed("the file goes on after its Observed Effect statement: verify one at a time")
    return found


def _judge_effect(received: Received, keys: list[bytes], blobs: list[bytes]) -> Finding:
    effect, key, unchecked_reads = judge_effect(received, keys, blobs)
    observation, interval, prior = effect.observation, effect.interval, effect.observation.prior_commitment
    reasons = "; ".join(why_voluntary(observation, effect.path_scope))
    disagreements = [row.fact for row in effect.dual_values if row.agreement == "disagree"]
    facts: dict[str, object] = {
        "format": "observed-effect",
        "interval": effect.interval_id,
        "tier": effect.tier,
        "vantage": observation.vantage,
        "absence_established": effect.tier == "authoritative",
        "independently_observed": observation.vantage == "below-observed",
        "before_root": interval.before_root,
        "after_root": interval.after_root,
        "authority_digest": effect.authority_digest,
        "scope": effect.path_scope,
        "coverage": observation.coverage,
        "reads": len(effect.reads),
        "writes": len(effect.writes),
        "disagreements": disagreements,
    }
    rows = f"{plural(len(effect.reads), 'read')} and {plural(len(effect.writes), 'write')}"
    verified = {
        f"{rows} in an unbroken chain of roots, ending in {interval.after_root}": True,
        "the prior commitment to authority, before-root, id and nonce": prior,
        f"the tier {effect.tier} follows from the rest{f': {reasons}' if reasons else ''}": True,
        f"observer and agent disagree on: {listed(disagreements)}": disagreements,
    }
    unchecked = {
        f"that the vantage really was {observation.vantage}: that is the signer's word": True,
        f"that the scope is the one you expect: {listed(effect.path_scope)}": True,
        f"the ranges of {plural(unchecked_reads, 'read')}: --blob FILE gives the contents": unchecked_reads,
        "the commitment's external anchor": prior and prior.external_anchor,
    }
    checked, not_checked = ([line for line, applies in each.items() if applies] for each in (verified, unchecked))
    title = f"{effect.tier} Observed Effect statement of interval {effect.interval_id}"
    return Finding(title, facts, {key}, checked, [_ROOTS, *not_checked], effect.does_not_assert)


def _judge_audit_records(first: Received, rest: Iterator[bytes], keys: list[bytes]) -> Finding:
    decisions: Counter[str] = Counter()
    signers: set[str] = set()
    limits: dict[str, None] = {}
    try:
        for received in chain([first], map(Received, rest)):
            record, key = judge_audit_record(received, keys)
            decisions[record.decision.reported] += 1
            signers.add(key)
            limits.update(dict.fromkeys(record.does_not_assert))
    except (Malformed, Invalid, Undecidable) as error:
        raise type(error)(f"audit record {decisions.total() + 1}: {error}") from None
    permitted, denied = decisions["permit"], decisions["deny"]
    return Finding(
        plural(decisions.total(), "voluntary audit record"),
        {"format": "audit-record", "tier": "voluntary", "permitted": permitted, "denied": denied},
        signers,
        [f"each record's request, effect and agreement ({permitted} permitted, {denied} denied)"],
        [_ROOTS, "that no record is left out, repeated or moved: each is signed by itself"],
        list(limits),
    )
