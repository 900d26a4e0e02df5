"""Which of a consumer's witnesses have cosigned an interval."""

from collections.abc import Sequence

from msgspec import Struct

from journal.errors import BadEvidence
from journal.log import merkle
from journal.log.checkpoint import Checkpoint
from journal.log.heads import LogProof, Trust, unhex


class Testimony(Struct, frozen=True):
    """Times are the witness's own, in seconds since 1970. None where it has not cosigned."""

    name: str
    operator: str
    # False also where the trust file does not say who operates one of the two.
    is_independent: bool
    # When it cosigned a log that held the commitment and not yet the seal.
    commitment: int | None
    seal: int | None


def testimonies(proof: LogProof, trust: Trust) -> tuple[Testimony, ...]:
    """One for each witness of the trust file. The proof's head must have been checked."""
    head = proof.head
    for cosigned in proof.cosigned:
        roots = unhex((cosigned.root, head.root))
        if not merkle.check_consistency(cosigned.size, roots[0], head.size, roots[1], unhex(cosigned.path)):
            raise BadEvidence(f"the cosigned checkpoint of size {cosigned.size} is not part of the bundle's log")
    found = []
    for witness in trust.witnesses:
        key, before, after = witness.note_key, list[int](), list[int]()
        for cosigned in proof.cosigned:
            checkpoint = Checkpoint(trust.origin, cosigned.size, bytes.fromhex(cosigned.root))
            if (made := checkpoint.cosignature_in(cosigned.signatures, key)) and cosigned.size > proof.commitment.index:
                (after if cosigned.size > proof.seal.index else before).append(made[0])
        operators = {operator.strip().casefold() for operator in (witness.operator, trust.operator)}
        is_independent = len(operators - {""}) == 2
        found.append(
            Testimony(key.name, witness.operator, is_independent, min(before, default=None), min(after, default=None))
        )
    return tuple(found)


def shortfall(
    heard: Sequence[Testimony], quorum: int, *, of_commitment: bool = False, independent: bool = False
) -> str:
    """What a quorum lacks, with expected and actual. Empty if it is met."""
    counted = [each for each in heard if each.is_independent or not independent]
    missing = [each.name for each in counted if (each.commitment if of_commitment else each.seal) is None]
    if (have := len(counted) - len(missing)) >= quorum:
        return ""
    who = "independent witnesses" if independent else "witnesses"
    what = "the commitment before the seal" if of_commitment else "the seal"
    silent = f" (none from {', '.join(missing)})" if missing else ""
    return f"expected {quorum} {who} to have cosigned {what}, but {have} did{silent}"
