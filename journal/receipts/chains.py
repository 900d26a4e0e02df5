"""Verifying chains of receipts, and the links between a delegate's and its parent's. No I/O, and no clock."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from journal.receipts import names
from journal.receipts.reader import Read, receipts_in
from journal.receipts.shapes import MAX_RECEIPTS, Delegation, KeyRotation, Receipt
from journal.receipts.spelling import from_base64url, prefixed_hash
from journal.signatures import is_signed_by
from journal.statements.strict_json import Invalid, Malformed

MAX_CHAINS = 100_000


@dataclass(eq=False)
class Chain:
    id: str
    issuer: str
    name: str | None
    principal: str
    # The trusted key that it began under, and the one that its own rotations have led to.
    first_key: bytes
    key: bytes
    delegation: Delegation | None
    length: int = 0
    final_hash: str | None = None
    # Set by the terminal receipt.
    status: str | None = None
    outcomes: Counter[str] = field(default_factory=Counter)
    gaps: int = 0
    # The chain of each delegate that it says was started, and the receipt that says so.
    delegates: dict[str, str] = field(default_factory=dict)

    @property
    def is_observers(self) -> bool:
        return self.issuer.startswith(names.PREFIX)


def verify_chains(documents: Iterable[bytes], keys: Sequence[bytes]) -> list[Chain]:
    """Raises at the first fault. Chains may be interleaved, and each must be in order."""
    chains: dict[str, Chain] = {}
    holders: dict[str, Chain] = {}
    try:
        for read in receipts_in(documents):
            chain = _take(read, chains, keys)
            if read.receipt.id in holders:
                raise Invalid(f"an earlier receipt has the id {read.receipt.id} too")
            if len(holders) >= MAX_RECEIPTS or len(chains) > MAX_CHAINS:
                raise Malformed(f"a file holds at most {MAX_RECEIPTS:,} receipts in {MAX_CHAINS:,} chains")
            holders[read.receipt.id] = chain
    except (Malformed, Invalid) as error:
        raise type(error)(f"receipt {len(holders) + 1}: {error}") from None
    if not chains:
        raise Malformed("the file holds no receipt")
    for chain in chains.values():
        if chain.status is None:
            raise Invalid(f"chain {chain.id} is cut, or still open: its last receipt, {chain.length}, is not terminal")
        _check_parent(chain, chains, holders)
        _check_delegates(chain, chains)
    _check_roots(chains)
    return list(chains.values())


def _take(read: Read, chains: dict[str, Chain], keys: Sequence[bytes]) -> Chain:
    receipt, subject = read.receipt, read.receipt.subject
    link, action = subject.chain, subject.action
    chain = chains.get(link.chain_id)
    key = _signer_of(read, [chain.key] if chain else keys)
    if chain is None:
        chain = chains[link.chain_id] = Chain(
            link.chain_id, receipt.issuer.id, receipt.issuer.name, subject.principal.id, key, key, subject.delegation
        )
    _check_place(receipt, chain)
    chain.length, chain.final_hash = link.sequence, prefixed_hash(read.linked)
    chain.outcomes[subject.outcome.status] += 1
    chain.gaps += action.type == names.GAP
    if link.terminal:
        chain.status = link.status or "complete"
    if subject.key_rotation:
        chain.key = _rotated(key, subject.key_rotation)
    if action.type == names.DELEGATE and subject.outcome.status == "success" and action.target:
        chain.delegates[action.target.resource or ""] = receipt.id
    return chain


def _signer_of(read: Read, keys: Sequence[bytes]) -> bytes:
    proof, issuer = read.receipt.proof, read.receipt.issuer.id
    if proof is None:
        raise Malformed("it has no proof")
    signature = from_base64url(proof.proof_value[1:])
    key = next((key for key in keys if is_signed_by(key, read.signed, signature)), None)
    if key is None:
        raise Invalid(
            "its signature is not valid: it was altered, or signed by a key that is not trusted for its chain"
        )
    if issuer.startswith(names.PREFIX) and proof.verification_method != names.method_of(issuer):
        raise Invalid("its proof was altered: it names another signer than its issuer's broker")
    return key


def _check_place(receipt: Receipt, chain: Chain) -> None:
    link, where = receipt.subject.chain, f"chain {chain.id}"
    if 0 < link.sequence <= chain.length:
        raise Invalid(f"{where} is forked or repeated: it has a number {link.sequence} already")
    if chain.status:
        raise Invalid(f"{where} goes on after its terminal receipt")
    if link.sequence != chain.length + 1:
        raise Invalid(f"{where} is cut or reordered: expected its number {chain.length + 1}, found {link.sequence}")
    if link.previous_receipt_hash != chain.final_hash:
        raise Invalid(f"{where} is forked: its number {link.sequence} links to another receipt than the one before")
    if receipt.issuer.id != chain.issuer:
        raise Invalid(f"{where} changes its issuer from {chain.issuer} to {receipt.issuer.id}")
    if receipt.subject.delegation not in (None, chain.delegation):
        raise Invalid(f"{where} names a delegation that its first receipt does not")


def _rotated(key: bytes, rotation: KeyRotation) -> bytes:
    new = from_base64url(rotation.new_public_key[1:])
    if (rotation.old_key_fingerprint, rotation.new_key_fingerprint) != (prefixed_hash(key), prefixed_hash(new)):
        raise Invalid("its rotation's fingerprints are not those of the old key and the new")
    return new


def _check_parent(chain: Chain, chains: dict[str, Chain], holders: dict[str, Chain]) -> None:
    if not (link := chain.delegation):
        return
    parent = chains.get(link.parent_chain_id)
    if parent is None:
        fault = f"the chain {link.parent_chain_id} is not in the file"
    elif holders.get(link.parent_receipt_id) is not parent:
        fault = f"that chain has no receipt {link.parent_receipt_id}"
    elif link.delegator.id != parent.issuer:
        fault = f"that chain's issuer is {parent.issuer}, not {link.delegator.id}"
    elif chain.principal != parent.principal:
        fault = f"that chain's principal is {parent.principal}, not {chain.principal}"
    elif parent.is_observers and parent.delegates.get(chain.id) != link.parent_receipt_id:
        fault = f"the receipt {link.parent_receipt_id} did not start this delegate"
    else:
        return
    raise Invalid(f"the delegate's chain {chain.id} does not link to its parent's: {fault}")


def _check_delegates(chain: Chain, chains: dict[str, Chain]) -> None:
    for named in chain.delegates:
        if named not in chains:
            raise Invalid(f"chain {chain.id} started a delegate whose chain {named} is missing")
        if not (link := chains[named].delegation) or link.parent_chain_id != chain.id:
            raise Invalid(f"chain {chain.id} started a delegate whose chain {named} does not link to it")


def _check_roots(chains: dict[str, Chain]) -> None:
    rooted = {chain.id for chain in chains.values() if not chain.delegation}
    for chain in chains.values():
        way, at = set(), chain
        while at.id not in rooted and at.delegation:
            if at.id in way:
                raise Invalid(f"chain {at.id} is a delegate of itself, or of its own delegate")
            way.add(at.id)
            at = chains[at.delegation.parent_chain_id]
        rooted |= way
