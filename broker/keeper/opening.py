"""What an interval begins with: its commitment, and the gaps that it has from the start."""

import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from broker.keeper.home import Home
from broker.protocol.requests import Open
from broker.seam import Findings
from journal import clock
from journal.authority import Authority, Parent, Policy, digests_of
from journal.concealing import conceal
from journal.entries import is_folder
from journal.errors import WrongCall
from journal.grants import Mandate, SignedGrant, Spent
from journal.intervals import MAX_EXAMPLES, Commitment, Confinement, prior_commitment_bytes
from journal.mandates import Account
from journal.paths import below, join
from journal.records import Gap, Peer
from journal.signatures import Signer
from journal.storage.journal import Journal


class Opening(NamedTuple):
    request: Open
    peer: Peer
    ownership: Literal["personal", "guarded"] = "personal"
    # For a run: inspects its sandbox, given the sockets and FIFOs in the workspace.
    inspect: Callable[[Sequence[str]], Confinement] | None = None
    # Left out, a new id is drawn.
    interval: str = ""
    # For a run with several workspaces: all its intervals.
    run: tuple[str, ...] = ()
    # For a delegate: whose it is, and when that one's authority ends.
    parent: Parent | None = None
    until: str | None = None


def covering(grants: Sequence[SignedGrant], workspace: str) -> list[SignedGrant]:
    return [signed for signed in dict.fromkeys(grants) if below(signed.grant.workspace, workspace) is not None]


def held_to(grants: Sequence[SignedGrant], workspace: str, policy: Policy) -> Policy:
    """A run with grants can change nothing in a workspace that none of them covers."""
    return replace(policy, operations=()) if grants and not covering(grants, workspace) else policy


def _mandate(signed: SignedGrant, journal: Journal) -> Mandate:
    account = journal.grants.get(signed.grant.id) or Account(signed.grant)
    return Mandate(signed, Spent(account.requests, account.bytes_written), account.revoked)


def commit_to(opening: Opening, home: Home, signer: Signer, journal: Journal, findings: Findings) -> Commitment:
    request, chain, time = opening.request, journal.header.workspace, clock.now()
    prefix = below(chain, request.workspace)
    assert prefix is not None
    if prefix and not is_folder(journal.tree.entry(prefix)):
        raise WrongCall(f"{request.workspace} is not a folder that the workspace {chain} covers")
    policy = held_to(request.grants, request.workspace, request.policy)
    ends = (clock.later(time, policy.lifetime) if policy.lifetime else None, opening.until)
    authority = Authority(
        request.workspace,
        request.name,
        opening.peer.uid,
        policy,
        digests_of(policy, request.launch, home.build),
        min(filter(None, ends), default=None),
        request.launch,
        request.declaration,
        opening.parent,
        tuple(_mandate(signed, journal) for signed in covering(request.grants, request.workspace)),
        conceal({"command": request.command}, home.forensic_key) if request.command else None,
    )
    endpoints = [join(chain, path) for path in findings.endpoints if below(prefix, path)]
    confinement = opening.inspect(endpoints) if opening.inspect else None
    interval, nonce, root = opening.interval or secrets.token_hex(16), secrets.token_hex(32), journal.tree.root
    return Commitment(
        interval=interval,
        nonce=nonce,
        time=time,
        chain=journal.chain.head,
        before_root=root,
        authority=authority,
        actor=f"run:{(*opening.run, interval)[0]}" if confinement else f"client:{opening.peer.uid}",
        opener=opening.peer,
        broker_uid=home.uid,
        ownership=opening.ownership,
        confinement=confinement,
        prefix=prefix,
        run=opening.run,
        prior_signature=signer.sign_bytes(prior_commitment_bytes(authority, root, interval, nonce)).hex(),
    )


def first_gaps(commitment: Commitment, journal: Journal, findings: Findings, adopted: Sequence[str]) -> Iterator[Gap]:
    """To be worked out before the commitment is in the journal. `adopted` paths had changed since the last interval."""
    interval = commitment.interval
    if adopted and journal.latest and commitment.ownership == "guarded":
        detail = "the guarded workspace was changed between two intervals"
        yield Gap("outside-change", paths=tuple(adopted), detail=detail, interval=interval)
    if journal.header.first_leaf and not journal.latest:
        yield Gap("history-lost", detail="the chain before this one was retired", interval=interval)
    yield from unscanned(interval, findings, ())
    for blind in findings.blind:
        if blind.reason in ("unwatched", "mount"):
            yield Gap(blind.reason, paths=blind.paths, detail=blind.detail, interval=interval)


def unscanned(interval: str, findings: Findings, named: Collection[str]) -> Iterator[Gap]:
    """What a rescan could not look into, apart from the paths that are `named` so already."""
    if opaque := tuple(sorted(set(findings.opaque).difference(named))[:MAX_EXAMPLES]):
        detail = "unreadable, too deep or another file system: the scan did not cover what is inside"
        yield Gap("unobserved", paths=opaque, detail=detail, interval=interval)
