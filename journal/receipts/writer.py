"""One agent's sealed intervals as a chain of signed receipts."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Final

import msgspec
from msgspec.structs import replace

from journal.authority import Parent
from journal.canonical import encode
from journal.receipts import names, shapes
from journal.receipts.deeds import Teller, Told
from journal.receipts.spelling import base64url, prefixed_hash
from journal.records import Peer
from journal.signatures import Signer
from journal.statements.window import portable

_TYPE: Final = "VerifiableCredential", "AgentReceipt"
_CONTEXT = shapes.CREDENTIALS, shapes.CONTEXTS[shapes.VERSION]


def chain_lines(tellers: Sequence[Teller], signer: Signer, now: str) -> Iterator[bytes]:
    """`tellers` has one for each workspace. Only the proofs depend on `signer` and `now`, and no link covers those."""
    first = tellers[0].commitment
    is_whole = len(tellers) >= len(first.run)
    is_complete = is_whole and all(teller.seal.status == "complete" for teller in tellers)
    issuer = shapes.Issuer(names.issuer_id(first.actor), name=portable(first.authority.name), session_id=first.interval)
    principal = shapes.Principal(f"{names.PREFIX}uid:{first.authority.principal}")
    chain_id, method = names.chain_id(first.interval), names.method_of(issuer.id)
    seals = [teller.sealing(run_is_whole=is_whole) for teller in tellers]
    # The merge keeps each workspace's own order, also where the clock stepped back.
    between = heapq.merge(*(teller.between() for teller in tellers), key=lambda told: told.time)
    previous = None
    for sequence, told in enumerate(chain((teller.opening() for teller in tellers), between, seals), 1):
        link = shapes.Link(chain_id, sequence, previous)
        if told is seals[-1]:
            link = replace(link, terminal=True, status="complete" if is_complete else "interrupted")
        subject = shapes.Subject(
            principal,
            _action(told),
            told.deed.outcome,
            link,
            authorization=told.deed.authorization,
            delegation=_delegation(first.authority.parent) if sequence == 1 else None,
            correlation_id=told.reference,
        )
        receipt = shapes.Receipt(
            _CONTEXT, names.receipt_id(told.uuid), _TYPE, shapes.VERSION, issuer, told.time, subject
        )
        signed = encode(receipt)
        value = "u" + base64url(signer.sign_bytes(signed))
        proof = shapes.Proof("Ed25519Signature2020", now, method, "assertionMethod", value)
        yield encode(replace(receipt, proof=proof)) + b"\n"
        previous = prefixed_hash(signed)


def _action(told: Told) -> shapes.Action:
    deed, concealed = told.deed, told.deed.parameters
    return shapes.Action(
        f"act_{told.uuid}",
        *deed.kind,
        told.time,
        target=deed.target,
        parameters_hash=f"sha256:{concealed.digest}" if concealed else None,
        parameters_disclosure=msgspec.to_builtins(concealed.envelope) if concealed else None,
        peer_credential=_credential(deed.peer) if deed.peer else None,
        idempotency_key=deed.request_id or None,
    )


def _credential(peer: Peer) -> shapes.PeerCredential:
    return shapes.PeerCredential("linux", peer.pid, peer.uid, peer.gid, peer.executable and portable(peer.executable))


def _delegation(parent: Parent | None) -> shapes.Delegation | None:
    if parent is None:
        return None
    return shapes.Delegation(
        names.chain_id(parent.actor.removeprefix("run:")),
        names.receipt_id(names.uuid_of(parent.record)),
        shapes.Delegator(names.issuer_id(parent.actor)),
    )
