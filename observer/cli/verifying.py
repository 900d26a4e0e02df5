"""`observer verify`."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from journal import clock
from journal.bundle_files import lines_in
from journal.coverage import coverage_of
from journal.errors import BadEvidence, WrongCall
from journal.files import read_json
from journal.grant_claims import BrokenGrant, ClaimRow
from journal.intervals import LIMITS_OF_CLAIM
from journal.log.heads import Trust, unhex
from journal.log.witnessing import shortfall
from journal.signatures import key_id
from journal.verify import Verified, verify
from observer.admission import gate
from observer.admission.documents import AdmissionPolicy
from observer.admission.policy import lacking_witnesses
from observer.admission.published import heads_agree, too_far_apart
from observer.cli import output, plugins
from observer.cli.exits import REFUSED, UNDECIDABLE, YES
from observer.cli.output import plural
from observer.cli.progress import Working
from observer.cli.report import Report
from observer.cli.second_core import replaying
from observer.cli.summaries import counts_text

_MAX_PROBE_BYTES = 16 << 20
_ENVELOPE_MEMBER = re.compile(rb'"(payload|payloadType|signatures)"')
# A receipt's member, or obsigna's database.
_RECEIPTS = re.compile(rb'"(@context|credentialSubject|issuanceDate|proofValue)"\s*:|\ASQLite format 3\0')
_LEADING_BYTES = 512
_NOT_INDEPENDENT = (
    "not known to be independent, as the trust file lacks an operator",
    "not independent, as it shares the broker's operator",
)


def _keeping_a_probe(lines: Iterator[bytes], kept: list[bytes]) -> Iterator[bytes]:
    """A probe's report is read after the verifier is done, and a pipe cannot be read twice. Other bundles stream."""
    header_and_commitment = list(islice(lines, 2))
    lines = chain(header_and_commitment, lines)
    if f'"name":"{plugins.PROBE_INTERVAL}"'.encode() not in b"".join(header_and_commitment):
        return lines

    def keeping() -> Iterator[bytes]:
        size = 0
        for line in lines:
            size += len(line)
            if size <= _MAX_PROBE_BYTES:
                kept.append(line)
            else:
                kept.clear()
            yield line

    return keeping()


def _appraise_probe(verified: Verified, lines: list[bytes], trust: Trust) -> plugins.Appraisal | None:
    # An agent can go by any name, and what it writes is never a probe's report.
    if verified.commitment.authority.name != plugins.PROBE_INTERVAL or verified.commitment.confinement:
        return None
    if not lines:
        raise BadEvidence(f"a probe's bundle cannot be larger than {_MAX_PROBE_BYTES} bytes")
    appraisal: plugins.Appraisal = plugins.load("probe").appraise(verified, lines, trust)
    return appraisal


def _peeking(lines: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the lines."""
    taken: list[bytes] = []
    while sum(map(len, taken)) < _LEADING_BYTES and (line := next(lines, None)):
        taken.append(line)
    return b"".join(line[:_LEADING_BYTES] for line in taken), chain(taken, lines)


def verify_bundle(arguments: Namespace) -> int:
    size = os.path.getsize(arguments.bundle) if os.path.isfile(arguments.bundle) else 0
    with Working("verifying", size) as working:
        return _verify_file(arguments, working)


def _verify_file(arguments: Namespace, working: Working) -> int:
    """The file's start tells a bundle from receipts and from signed statements."""
    try:
        leading, lines = _peeking(working.reading(lines_in(arguments.bundle)))
        if _RECEIPTS.search(leading):
            from observer.cli.receipts import verify_receipts

            return verify_receipts(arguments, lines)
        if b'"observer-bundle"' not in leading and (arguments.key or _ENVELOPE_MEMBER.search(leading)):
            from observer.cli.statements import verify_statements

            return verify_statements(arguments, lines)
        return _verify_bundle(arguments, lines)
    except BadEvidence as error:
        Report.of_fault(str(error), error.claims if isinstance(error, BrokenGrant) else ()).show(
            "refused", arguments.bundle, {}, as_json=arguments.json
        )
        return REFUSED


def _verify_bundle(arguments: Namespace, lines: Iterator[bytes]) -> int:
    if arguments.key or arguments.blob:
        raise WrongCall(
            "--key and --blob go with statements and receipts: a bundle takes --trust FILE, from `observer trust`"
        )
    trust = read_json(arguments.trust, Trust, "trust file")
    kept: list[bytes] = []
    verified = verify(_keeping_a_probe(lines, kept), trust, replaying=replaying)
    if not verified.meets_pinned_head and (agrees := heads_agree(verified.proof, trust, arguments.proof)) is not None:
        if not agrees:
            raise BadEvidence("the log has forked: the bundle's head, the pinned one and the proof cannot all be true")
        verified = replace(verified, meets_pinned_head=True)
    complete = all(part.seal.status == "complete" for part in verified.parts)
    verdict, status = ("valid", YES) if complete else ("incomplete", UNDECIDABLE)
    facts, report = facts_of(verified), report_on(verified, trust)
    if lacking := list(lacking_witnesses(verified, trust, AdmissionPolicy())):
        report.blocks.extend(lacking)
        verdict, status = "unwitnessed" if complete else verdict, UNDECIDABLE
    elif complete and not verified.meets_pinned_head:
        verdict, status = "unconnected", UNDECIDABLE
    if probe := _appraise_probe(verified, kept, trust):
        facts["probe"] = probe.facts
        report.verified.append("the probe's verdicts, derived again from its observations and its runs' bundles")
        if probe.status != YES:
            verdict, status = f"probe {probe.verdict}", probe.status
    report.show(verdict, f"interval {verified.commitment.interval}", facts, as_json=arguments.json)
    for line in ("", *probe.lines) if probe and not arguments.json else ():
        output.say(line)
    return status


def facts_of(verified: Verified) -> dict[str, object]:
    commitment, seal = verified.commitment, verified.seal
    return {
        "interval": commitment.interval,
        "status": seal.status,
        "before_root": commitment.before_root,
        "after_root": seal.after_root,
        "coverage": coverage_of(commitment, seal.tally).verdict,
        "counts": seal.tally.counts,
        "gaps": seal.tally.gaps,
        "other_actors": seal.tally.other_actors,
        "authority": commitment.authority,
        "confinement": commitment.confinement,
        "custody": commitment.custody,
        "key": verified.key,
        "witnesses": verified.testimonies,
        "shared": [facts_of(other) for other in verified.others],
    }


def claims_of(verified: Verified) -> list[ClaimRow]:
    """One grant can cover several of a run's workspaces."""
    rows: dict[tuple[str, str], ClaimRow] = {}
    for row in (row for part in verified.parts for row in part.claims):
        if row.result == "pass" or (row.grant, row.claim) not in rows:
            rows[row.grant, row.claim] = row
    return list(rows.values())


def report_on(verified: Verified, trust: Trust) -> Report:
    commitment, seal = verified.commitment, verified.seal
    records = plural(seal.chain.length - commitment.chain.length, "record")
    is_pinned = verified.key in (key_id(public) for public in unhex(trust.keys))
    custody = "pinned key" if is_pinned else "key, joined to a pinned one by signed handovers,"
    checked = [
        f"commitment and seal, signed by the {custody} {verified.key}",
        f"{records} in an unbroken chain ({counts_text(seal.tally.counts)})",
        f"every change redone and every root recomputed, ending in {seal.after_root}",
        "every accepted change lies within the authority",
        f"its counts and gaps, which give the verdict {coverage_of(commitment, seal.tally).verdict}",
        f"commitment and seal are in the log, at its size {verified.proof.head.size}",
    ]
    unchecked = []
    if confinement := commitment.confinement:
        checked.append(f"the broker attests a sandbox with its own namespaces: {', '.join(confinement.namespaces)}")
    if parent := commitment.authority.parent:
        checked.append(f"it is a delegate of {parent.actor}, whose signed commitment has the same authority or more")
        unchecked.append("what the parent and its other delegates spent of their common quotas: the broker did that")
    if verified.meets_pinned_head:
        checked.append(f"that log agrees with the pinned head, of size {trust.head.size}")
    else:
        unchecked.append(too_far_apart(verified.proof, trust))
    for heard in verified.testimonies:
        whose = (
            f"operated by {heard.operator}"
            if heard.is_independent
            else _NOT_INDEPENDENT[bool(heard.operator and trust.operator)]
        )
        if heard.seal is None:
            unchecked.append(f"what the witness {heard.name} saw: the bundle has no cosignature of its on the seal")
        else:
            early = (
                ""
                if heard.commitment is None
                else f", and the commitment at {clock.at(heard.commitment * 10**9)[:19]}Z"
            )
            checked.append(f"{heard.name}, {whose}, cosigned the seal at {clock.at(heard.seal * 10**9)[:19]}Z{early}")
    claiming = (part for part in verified.parts if part.commitment.authority.policy.witnessed)
    if any(shortfall(part.testimonies, 1, of_commitment=True) for part in claiming):
        why = "no pinned witness has cosigned the commitment" if trust.witnesses else "the trust file pins no witness"
        unchecked.append(f"that it was witnessed, as its authority says: {why}")
    if verified.contents:
        checked.append(f"{plural(verified.contents, 'content')} against their digests")
    else:
        unchecked.append("contents: the bundle holds only their digests")
    for other in verified.others:
        checked.append(f"the same for the run's workspace {other.commitment.authority.workspace}")
    policy = commitment.authority.policy
    if policy.deny or policy.hide or policy.protect:
        unchecked.append("what a renamed folder carried, against the patterns: the broker did that")
    if policy.guard_git:
        unchecked.append("that git's hooks and settings stayed harmless: the broker did that")
    unchecked.append("whether this interval was admitted before, or answers a declaration: `admit` does that")
    is_held = all(not shortfall(part.testimonies, max(1, trust.needed), independent=True) for part in verified.parts)
    limits = [LIMITS_OF_CLAIM.get(limit, limit) for limit in seal.does_not_assert if limit != "witness" or not is_held]
    return Report(checked, list(gate.objections(verified, AdmissionPolicy())), unchecked, limits, claims_of(verified))
