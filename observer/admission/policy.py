"""A policy, held against what a run's commitments and seals say."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from isolation.destinations import spell_out
from journal import clock
from journal.authority import Authority
from journal.constraints import Constraints, show
from journal.constraints import violations as exact_violations
from journal.intervals import MAX_EXAMPLES, Commitment
from journal.log.heads import Trust
from journal.log.witnessing import shortfall
from journal.verify import Verified
from observer.admission.documents import AdmissionPolicy

# How far the broker's clock may run ahead of the consumer's.
CLOCK_SKEW_SECONDS = 300


def objections(
    verified: Verified, policy: AdmissionPolicy, declared: Constraints | None = None, together: Collection[str] = ()
) -> Iterator[str]:
    """Why `policy` does not accept an authentic run. `together` holds the actors of the runs admitted with it."""
    commitment = verified.commitment
    yield from _about_the_launch(commitment, policy, declared)
    if policy.max_age is not None:
        yield from _about_age(verified.seal.time, policy.max_age)
    for part in verified.parts:
        where = f" in {part.commitment.authority.workspace}" if part is not verified else ""
        yield from (objection + where for objection in _about_the_window(part, policy, together))
    # Constraints are on the authority of the first workspace.
    for constraints in (policy.authority, *([declared] if declared else [])):
        yield from violations(constraints, commitment.authority)
        # A scope that ended at the first workspace's edge would be none.
        for other in verified.others if constraints.scope and constraints.share is None else ():
            if other.seal.tally.changes:
                yield f"scope: expected no change in {other.commitment.authority.workspace}, which no `share` names"


def violations(wanted: Constraints, authority: Authority) -> Iterator[str]:
    """A person may leave out a host's port."""
    hosts = wanted.hosts and tuple(place for host in wanted.hosts for place in spell_out(host))
    return exact_violations(replace(wanted, hosts=hosts), authority)


def demands_witnessing(policy: AdmissionPolicy, declared: Constraints | None) -> bool:
    return policy.authority.witnessed or bool(declared and declared.witnessed)


def lacking_witnesses(
    verified: Verified, trust: Trust, policy: AdmissionPolicy, declared: Constraints | None = None
) -> Iterator[str]:
    """These are no refusals: the witnesses may yet answer."""
    quorum = trust.needed if policy.witness_quorum is None else policy.witness_quorum
    if demands_witnessing(policy, declared):
        # That the authority says so is only the broker's word.
        quorum = max(1, quorum)
    for part in verified.parts:
        for of_commitment in (False, True) if part.commitment.authority.policy.witnessed else (False,):
            for rule, needed in (("witness_quorum", quorum), ("independent_witnesses", policy.independent_witnesses)):
                is_independent = rule == "independent_witnesses"
                if lack := shortfall(part.testimonies, needed, of_commitment=of_commitment, independent=is_independent):
                    yield f"{rule}: {lack}"


def _about_the_launch(commitment: Commitment, policy: AdmissionPolicy, declared: Constraints | None) -> Iterator[str]:
    principal = commitment.authority.principal
    if policy.principals is not None and principal not in policy.principals:
        yield f"principals: expected one of {show(policy.principals)}, but it is {principal}"
    if policy.custody not in ("any", commitment.custody):
        yield f"custody: expected {policy.custody}, but it is {commitment.custody}: the principal could sign this too"
    if not commitment.confinement and not policy.accept_unconfined:
        yield "confinement: expected a confined run, but an unconfined client wrote it"
    expects_open = policy.accept_open_network or (declared and declared.network == "open")
    if commitment.confinement and commitment.confinement.network == "open" and not expects_open:
        yield "network: expected none or a recorded one, but it was open"


def _about_age(sealed: str, max_age: int) -> Iterator[str]:
    now = clock.now()
    if sealed < (oldest := clock.later(now, -max_age)):
        yield f"max_age: expected a seal of the last {max_age} seconds, since {oldest}, but it is of {sealed}"
    elif sealed > clock.later(now, CLOCK_SKEW_SECONDS):
        yield f"max_age: expected a seal from before now, {now}, but it is of {sealed}: one of the clocks is wrong"


def _about_the_window(part: Verified, policy: AdmissionPolicy, together: Collection[str]) -> Iterator[str]:
    tally = part.seal.tally
    if part.seal.status != "complete" and not policy.accept_incomplete:
        yield f"status: expected complete, but it is {part.seal.status}"
    for gap in tally.gaps:
        if gap.reason not in policy.accept_gaps:
            paths = f" ({', '.join(gap.paths[:5])})" if gap.paths else ""
            yield f"gaps: {gap.reason}{paths} is not accepted: expected at most {show(policy.accept_gaps)}"
    if policy.accept_other_actors is not True:
        accepted = policy.accept_other_actors or ()
        strangers = [actor for actor in tally.other_actors if actor not in accepted and actor not in together]
        if len(tally.other_actors) == MAX_EXAMPLES:
            strangers.append("perhaps more than the seal names")
        if strangers:
            yield f"other actors: expected {show(accepted)}, but {', '.join(strangers)} changed the tree meanwhile"
