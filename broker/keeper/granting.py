"""Issuing and revoking grants. Their workspace's chain records both, and keeps their accounts."""

import secrets
from copy import copy

from broker.keeper.workspace import Workspace
from broker.protocol.mandating import Issue
from journal import clock, mandates
from journal.canonical import in_seconds
from journal.errors import Busy, Refused, WrongCall
from journal.grants import Grant, SignedGrant
from journal.mandates import Account
from journal.paths import path_fault
from journal.records import Granting, Peer
from journal.storage.journal import Journal

# Each stands in every snapshot until it expires.
MAX_LIVE_GRANTS = 1000


def issue(workspace: Workspace, request: Issue, peer: Peer, principal: int) -> SignedGrant:
    for path in (*request.paths, *([request.exact.path] if request.exact else [])):
        if fault := path_fault(path):
            raise WrongCall(f"'{path}' is not a path in {workspace.path}: {fault}")
    time = clock.now()
    try:
        expires = clock.later(request.not_before or time, request.seconds)
    except (ValueError, OverflowError):
        raise WrongCall(f"a grant cannot begin at {request.not_before}") from None
    if expires <= time:
        raise WrongCall(f"that grant would have expired already, at {in_seconds(expires)}")
    grant = Grant(
        version=1,
        id=secrets.token_hex(16),
        issuer=peer.uid,
        principal=principal,
        workspace=workspace.path,
        issued=time,
        not_before=request.not_before or time,
        expires=expires,
        paths=request.paths,
        operations=request.operations,
        max_file_bytes=request.max_file_bytes,
        max_bytes=request.max_bytes,
        single_use=request.single_use,
        exact=request.exact,
    )
    workspace.room.require_some()
    with workspace.recording() as journal:
        if len(_live(journal)) >= MAX_LIVE_GRANTS:
            raise Busy(f"a workspace can have {MAX_LIVE_GRANTS} grants that have not expired")
        _record(journal, Granting(grant.id, peer, grant))
    return workspace.home.log.keys.signer.sign_grant(grant)


def revoke(workspace: Workspace, selector: str, peer: Peer, is_operator: bool) -> Account:
    """Revoking twice changes nothing."""
    with workspace.recording() as journal:
        found = [account for account in _live(journal) if account.grant.id.startswith(selector.lower())]
        if len(found) != 1 or not selector:
            count = "several grants: give more of it" if found else "no grant that is still valid"
            raise WrongCall(f"in {workspace.path}, '{selector}' begins the id of {count}")
        (account,) = found
        if not is_operator and peer.uid not in (account.grant.issuer, account.grant.principal):
            raise Refused("only a grant's issuer, its principal and the broker's operator may revoke it")
        if not account.revoked:
            _record(journal, Granting(account.grant.id, peer))
        return copy(account)


def accounts(workspace: Workspace) -> list[Account]:
    with workspace.recording() as journal:
        return list(map(copy, _live(journal)))


def check_usable(workspace: Workspace, grant: Grant) -> None:
    with workspace.recording() as journal:
        mandates.enforce(grant, mandates.about_use(grant, journal.grants.get(grant.id), clock.now()))


def _live(journal: Journal) -> list[Account]:
    time = clock.now()
    return [account for account in journal.grants.values() if account.grant.expires > time]


def _record(journal: Journal, event: Granting) -> None:
    journal.record(clock.now(), f"client:{event.peer.uid}", event, journal.tree)
