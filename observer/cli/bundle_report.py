"""What a verified bundle comes to, for `verify`, `admit` and the dashboard."""

from typing import Literal

from journal import clock
from journal.canonical import in_seconds
from journal.coverage import coverage_of
from journal.grant_claims import ClaimRow
from journal.intervals import LIMITS_OF_CLAIM
from journal.log.heads import Trust, unhex
from journal.log.witnessing import shortfall
from journal.signatures import key_id
from journal.verify import Verified
from observer.admission import gate
from observer.admission.documents import AdmissionPolicy
from observer.admission.policy import lacking_witnesses
from observer.admission.published import too_far_apart
from observer.cli.output import plural
from observer.cli.report import Report
from observer.cli.summaries import counts_text

_NOT_INDEPENDENT = (
    "not known to be independent, as the trust file lacks an operator",
    "not independent, as it shares the broker's operator",
)


def verdict_on(
    verified: Verified, trust: Trust
) -> tuple[Literal["valid", "incomplete", "unwitnessed", "unconnected"], list[str]]:
    """And the witnesses that it lacks."""
    lacking = list(lacking_witnesses(verified, trust, AdmissionPolicy()))
    if any(part.seal.status != "complete" for part in verified.parts):
        return "incomplete", lacking
    return "unwitnessed" if lacking else "valid" if verified.meets_pinned_head else "unconnected", lacking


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
                else f", and the commitment at {in_seconds(clock.at(heard.commitment * 10**9))}"
            )
            checked.append(
                f"{heard.name}, {whose}, cosigned the seal at {in_seconds(clock.at(heard.seal * 10**9))}{early}"
            )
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
