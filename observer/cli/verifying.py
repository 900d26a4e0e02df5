"""`observer verify`."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from journal.bundle_files import lines_in
from journal.errors import BadEvidence, WrongCall
from journal.files import read_json
from journal.grant_claims import BrokenGrant
from journal.log.heads import Trust
from journal.verify import Verified, verify
from observer.admission.published import heads_agree
from observer.cli import output, plugins
from observer.cli.bundle_report import facts_of, report_on, verdict_on
from observer.cli.exits import REFUSED, UNDECIDABLE, YES
from observer.cli.progress import Working
from observer.cli.report import Report
from observer.cli.second_core import replaying

_MAX_PROBE_BYTES = 16 << 20
_ENVELOPE_MEMBER = re.compile(rb'"(payload|payloadType|signatures)"')
# A receipt's member, or obsigna's database.
_RECEIPTS = re.compile(rb'"(@context|credentialSubject|issuanceDate|proofValue)"\s*:|\ASQLite format 3\0')
_LEADING_BYTES = 512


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
    facts, report = facts_of(verified), report_on(verified, trust)
    verdict: str
    verdict, lacking = verdict_on(verified, trust)
    status = YES if verdict == "valid" else UNDECIDABLE
    report.blocks.extend(lacking)
    if probe := _appraise_probe(verified, kept, trust):
        facts["probe"] = probe.facts
        report.verified.append("the probe's verdicts, derived again from its observations and its runs' bundles")
        if probe.status != YES:
            verdict, status = f"probe {probe.verdict}", probe.status
    report.show(verdict, f"interval {verified.commitment.interval}", facts, as_json=arguments.json)
    for line in ("", *probe.lines) if probe and not arguments.json else ():
        output.say(line)
    return status
