"""Declaring before a run, and admitting after it."""

import secrets
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from journal import clock
from journal.errors import BadEvidence, Refused, Undecidable, WrongCall
from journal.log.handover import TrustedKeys
from journal.log.heads import Trust
from journal.verify import Verified, check_checkpoint, verify
from observer.admission.constraints import Constraints, violations
from observer.admission.documents import AdmissionPolicy, Declaration, DeclaredHead
from observer.admission.store import Admission, Store


class NotAdmitted(Refused):
    def __init__(self, interval: str, reasons: list[str]) -> None:
        super().__init__(f"interval {interval} is not admitted: {'; '.join(reasons)}")
        self.interval = interval
        self.reasons = reasons


def declare(store: Store, constraints: Constraints) -> Declaration:
    with store.transaction() as transaction:
        trust = transaction.trust()
        head = DeclaredHead(trust.origin, trust.head.size, trust.head.root)
        declaration = Declaration(1, secrets.token_hex(32), head, constraints)
        transaction.add_declaration(declaration, clock.now())
    return declaration


def objections(verified: Verified, policy: AdmissionPolicy, declared: Constraints | None = None) -> Iterator[str]:
    """Why `policy` does not accept an authentic run. Constraints are on the authority of its first workspace."""
    commitment = verified.commitment
    if not commitment.confinement and not policy.accept_unconfined:
        yield "confinement: expected a confined run, but an unconfined client wrote it"
    expects_open = policy.accept_open_network or (declared and declared.network == "open")
    if commitment.confinement and commitment.confinement.network == "open" and not expects_open:
        yield "network: expected none or a recorded one, but it was open"
    for part in verified.parts:
        where = f" in {part.commitment.authority.workspace}" if part is not verified else ""
        tally = part.seal.tally
        if part.seal.status != "complete" and not policy.accept_incomplete:
            yield f"status: expected complete, but it is {part.seal.status}{where}"
        for gap in tally.gaps:
            if gap.reason not in policy.accept_gaps:
                paths = f" ({', '.join(gap.paths[:5])})" if gap.paths else ""
                yield f"gaps: {gap.reason} is not accepted{where}{paths}"
        if tally.other_actors and not policy.accept_other_actors:
            yield f"other actors: expected none, but {', '.join(tally.other_actors)} changed the tree meanwhile{where}"
    for constraints in (policy.authority, *([declared] if declared else [])):
        yield from violations(constraints, commitment.authority)
        # A scope that ended at the first workspace's edge would be none.
        for other in verified.others if constraints.scope and constraints.share is None else ():
            if other.seal.tally.changes:
                yield f"scope: expected no change in {other.commitment.authority.workspace}, which no `share` names"


def _pin_the_same_keys(one: Trust, other: Trust) -> bool:
    try:
        keys = [TrustedKeys(first, second.handovers).by_id for first, second in ((one, other), (other, one))]
    except BadEvidence:
        return False
    return one.origin == other.origin and keys[0] == keys[1]


def admit(
    lines: Iterable[bytes], store: Store, policy: AdmissionPolicy | None = None, expected: Trust | None = None
) -> Verified:
    """Returns once the admission is durable. `expected` holds the keys that the store must have."""
    with store.transaction() as transaction:
        pins = transaction.trust()
    if expected and not _pin_the_same_keys(expected, pins):
        raise WrongCall(f"the store pins the keys of {pins.origin}, and the trust file those of {expected.origin}")
    # Verifying can take long, so it does not hold the store.
    verified = verify(lines, pins)
    commitment, proof = verified.commitment, verified.proof
    reference = commitment.authority.declaration

    with store.transaction() as transaction:
        declaration = transaction.declaration(reference.digest) if reference else None
        admission = Admission(
            commitment.interval,
            verified.seal.after_root,
            declaration.reference.digest if declaration else None,
            clock.now(),
        )
        reasons = [
            f"replay: it was admitted at {earlier.time}"
            if earlier.interval == admission.interval
            else f"declaration: it was used up by interval {earlier.interval}"
            for earlier in transaction.earlier(admission.interval, admission.declaration)
        ]
        if declaration is None and policy is None:
            problem = "this store did not make the one that it answers" if reference else "it answers none"
            reasons.append(f"declaration: {problem}. Run `observer declare` before the run, or give --policy")
        reasons += objections(verified, policy or AdmissionPolicy(), declaration.constraints if declaration else None)
        if reasons:
            raise NotAdmitted(commitment.interval, reasons)

        trust = transaction.trust()
        if (trust.origin, trust.keys) != (pins.origin, pins.keys):
            raise WrongCall("the store was replaced by one with other keys while the bundle was being verified")
        # Another job may have learnt of a handover meanwhile.
        check_checkpoint(proof, trust)
        agrees = proof.agrees_with(trust.head)
        if agrees is None:
            raise Undecidable(
                f"the bundle's log head (size {proof.head.size}) is too far from the store's (size {trust.head.size}) "
                f"to compare them: export it again with --since {trust.head.size}"
            )
        if not agrees:
            raise BadEvidence("the log has forked: the bundle's head contradicts one that this store has accepted")
        transaction.add_admission(admission)
        if proof.head.size > trust.head.size:
            transaction.set_trust(
                replace(trust, head=proof.head, handovers=TrustedKeys(trust, proof.handovers).handovers)
            )
    return verified
