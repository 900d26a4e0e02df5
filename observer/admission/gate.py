"""Declaring before a run, and admitting after it."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from journal import clock
from journal.constraints import Constraints
from journal.errors import BadEvidence, Refused, Undecidable, WrongCall
from journal.log.handover import TrustedKeys
from journal.log.heads import LogProof, Trust
from journal.verify import Verified, check_checkpoint, verify
from observer.admission.changed_paths import difference_objections, path_objections
from observer.admission.documents import AdmissionPolicy, Declaration, DeclaredHead
from observer.admission.expectations import Expectations
from observer.admission.git.explaining import Explanation, GitRange, explain
from observer.admission.history import History
from observer.admission.layout import Layout
from observer.admission.policy import demands_witnessing, lacking_witnesses
from observer.admission.policy import objections as objections
from observer.admission.published import heads_agree, too_far_apart
from observer.admission.tables import Admission, AnyStore, Transaction


class NotAdmitted(Refused):
    """Each of `reasons` begins with its rule. `unobserved` says of each path what does not fit."""

    def __init__(self, intervals: Sequence[str], reasons: list[str], unobserved: Mapping[str, str]) -> None:
        subject = f"interval {intervals[0]} is not" if len(intervals) == 1 else f"none of {len(intervals)} runs is"
        super().__init__(f"{subject} admitted: {'; '.join(reasons)}")
        self.intervals = intervals
        self.reasons = reasons
        self.unobserved = unobserved


class Admitted(NamedTuple):
    runs: list[Verified]
    admissions: list[Admission]
    git: Explanation | None

    @property
    def pin(self) -> str:
        return self.admissions[-1].pin


def declare(store: AnyStore, constraints: Constraints) -> Declaration:
    with store.transaction() as transaction:
        trust = transaction.trust()
        head = DeclaredHead(trust.origin, trust.head.size, trust.head.root)
        declaration = Declaration(1, secrets.token_hex(32), head, constraints)
        transaction.add_declaration(declaration, clock.now())
    return declaration


def admit_all(
    bundles: Sequence[Iterable[bytes]],
    store: AnyStore,
    policy: AdmissionPolicy | None,
    expected: Expectations,
    git: GitRange | None = None,
    has_command: bool = False,
    further_proof: str | None = None,
) -> Admitted:
    """All or none. Returns once the admission is durable."""
    with store.transaction() as transaction:
        pins = expected.check(transaction)
    if given := expected.trust:
        pins = replace(pins, operator=given.operator, witnesses=given.witnesses, quorum=given.quorum)

    # Verifying and comparing can take long, so they do not hold the store.
    rules, history = policy or AdmissionPolicy(), History()
    needs_history = git or rules.scope or rules.forbidden
    runs = [verify(lines, pins, history.add if needs_history else None) for lines in bundles]
    intervals = [run.commitment.interval for run in runs]
    if not runs or len(set(intervals)) < len(runs):
        raise WrongCall("name at least one bundle, and each interval only once")
    layout = Layout(runs, git.subfolder if git else "")
    about_paths = [list(path_objections(run, history, rules, layout)) for run in runs]
    explanation, differing = explain(git, runs, history, rules.autocrlf) if git else (None, [])
    about_differences = list(difference_objections(differing, rules))
    unobserved = explanation.unobserved if explanation else {}
    # All of a user's unconfined clients are one actor, so only a run's name stands for its own records alone.
    together = {run.commitment.actor for run in runs if run.commitment.confinement}

    with store.transaction() as transaction:
        trust = expected.check(transaction)
        if (trust.origin, trust.keys) != (pins.origin, pins.keys):
            raise WrongCall("the store was replaced by one with other keys while the bundle was being verified")
        reasons: list[str] = []
        admissions = []
        lacking: list[str] = []
        is_demanded = False
        for run, about_its_paths in zip(runs, about_paths, strict=True):
            declaration = _declaration_of(run, transaction, rules)
            declared = declaration.constraints if declaration else None
            lacking += lacking_witnesses(run, pins, rules, declared)
            is_demanded |= demands_witnessing(rules, declared)
            found = [
                *_about_earlier(run, declaration, transaction, has_policy=policy is not None),
                *objections(run, rules, declared, together),
                *about_its_paths,
            ]
            reasons += (f"{reason} (interval {run.seal.interval})" if runs[1:] else reason for reason in found)
            if not found:
                # At once, so that the next run finds this one's declaration used. A refusal rolls it back.
                admissions += _add(run, declaration, explanation, has_command, transaction)
        reasons += about_differences
        if explanation and unobserved:
            reasons.append(explanation.objection)
        if reasons:
            raise NotAdmitted(intervals, reasons, unobserved)
        for proof in sorted((run.proof for run in runs), key=lambda proof: proof.head.size):
            trust = _advance(trust, proof, further_proof)
        if is_demanded and not pins.witnesses:
            raise Undecidable(
                "witnessed: expected a cosignature, but no witness is pinned. Give --trust a file with one"
            )
        if lacking:
            raise Undecidable(f"{'; '.join(dict.fromkeys(lacking))}. Export the bundle again once they have")
        transaction.set_trust(trust)
    return Admitted(runs, admissions, explanation)


def _advance(trust: Trust, proof: LogProof, further_proof: str | None) -> Trust:
    """The pins after a bundle with this proof. Here alone the store's log head is compared with a bundle's."""
    # Another job may have learnt of a handover meanwhile.
    check_checkpoint(proof, trust)
    agrees = heads_agree(proof, trust, further_proof)
    if agrees is None:
        raise Undecidable(too_far_apart(proof, trust))
    if not agrees:
        raise BadEvidence("the log has forked: the bundle's head contradicts one that this store has accepted")
    if proof.head.size <= trust.head.size:
        return trust
    return replace(trust, head=proof.head, handovers=TrustedKeys(trust, proof.handovers).handovers)


def _declaration_of(run: Verified, transaction: Transaction, policy: AdmissionPolicy) -> Declaration | None:
    reference = run.commitment.authority.declaration
    if reference is None:
        return None
    declaration, size = transaction.declaration(reference.digest), transaction.trust().head.size
    # A store declares the head that it holds, and that never moves back.
    if declaration is None and reference.log_size > size and not policy.accept_foreign_declarations:
        raise Undecidable(
            f"the run answers a declaration made at log size {reference.log_size}, and this store has only reached "
            f"{size}: it was restored from an older copy. If another store declared it, set accept_foreign_declarations"
        )
    return declaration


def _about_earlier(
    run: Verified, declaration: Declaration | None, transaction: Transaction, *, has_policy: bool
) -> Iterator[str]:
    if earlier := transaction.of_interval(run.commitment.interval):
        yield f"replay: it was admitted at {earlier.time}"
    elif declaration and (earlier := transaction.under_declaration(declaration.reference.digest)):
        yield f"declaration: it was used up by interval {earlier.interval}"
    if declaration is None and not has_policy:
        answers_one = run.commitment.authority.declaration
        problem = "this store did not make the one that it answers" if answers_one else "it answers none"
        yield f"declaration: {problem}. Run `observer declare` before the run, or give --policy"


def _add(
    run: Verified,
    declaration: Declaration | None,
    explanation: Explanation | None,
    has_command: bool,
    transaction: Transaction,
) -> list[Admission]:
    admissions = [
        Admission(
            number=number,
            interval=part.commitment.interval,
            run=run.commitment.interval,
            after_root=part.seal.after_root,
            commitment_index=part.proof.commitment.index,
            seal_index=part.proof.seal.index,
            declaration=declaration.reference.digest if declaration and part is run else None,
            commits=explanation.commits if explanation else None,
            has_command=has_command,
            time=clock.now(),
        )
        for number, part in enumerate(run.parts, transaction.last_number() + 1)
    ]
    for admission in admissions:
        transaction.add_admission(admission)
    return admissions
