"""Serving grants: making, listing and revoking them, and finding out whether one can be used at all."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from broker.daemon.lane import Lane
from broker.daemon.registry import Registry
from broker.daemon.session import Handlers
from broker.keeper import granting
from broker.keeper.commit import Submission
from broker.keeper.opening import Opening, covering
from broker.protocol.mandating import Issue, ListGrants, Revoke
from broker.protocol.requests import Open
from journal import mandates
from journal.authority import Policy
from journal.errors import Denied, ObserverError, WrongCall
from journal.grants import SignedGrant, Under
from journal.mandates import Account
from journal.records import Asked, Peer
from journal.signatures import is_authentic


class UnusableGrant(Denied):
    def __init__(self, grant: str, denial: Denied) -> None:
        super().__init__(denial.reason, str(denial))
        self.under = (Under(grant),)


class Grants:
    def __init__(self, peer: Peer, registry: Registry) -> None:
        self._peer, self._registry, self._access = peer, registry, registry.access
        self.handlers: Handlers = {Issue: self._issue, Revoke: self._revoke, ListGrants: self._list}

    async def _lane(self, workspace: str, principal: int | None) -> Lane:
        """The chain in which the principal's runs on that workspace are recorded."""
        holder = self._peer if principal is None else replace(self._peer, uid=principal)
        if holder.uid != self._peer.uid:
            self._access.require_operator(self._peer)
        place = self._access.place_of(holder, workspace)
        if (guard := self._access.guard_of(workspace)) not in (None, workspace):
            raise WrongCall(f"a grant is for all of the guarded workspace: give -C {guard}, and name paths in it")
        return await self._registry.lane(place)

    async def _issue(self, request: Issue) -> SignedGrant:
        lane = await self._lane(request.workspace, request.principal)
        principal = self._peer.uid if request.principal is None else request.principal
        return await lane.call(granting.issue, lane.workspace, request, self._peer, principal)

    async def _revoke(self, request: Revoke) -> Account:
        lane = await self._lane(request.workspace, request.principal)
        is_operator = self._access.is_operator(self._peer)
        return await lane.call(granting.revoke, lane.workspace, request.grant, self._peer, is_operator)

    async def _list(self, request: ListGrants) -> list[Account]:
        lane = await self._lane(request.workspace, request.principal)
        return await lane.call(granting.accounts, lane.workspace)

    async def check(self, grants: Sequence[SignedGrant], workspaces: Sequence[str]) -> None:
        """Raises `UnusableGrant` for one that could allow the peer nothing in these workspaces."""
        for signed in grants:
            grant = signed.grant
            chain = grant.workspace if any(covering([signed], each) for each in workspaces) else workspaces[0]
            try:
                if not is_authentic(signed, self._registry.home.log.keys.known):
                    mandates.enforce(grant, [("signature", "was altered, or is another broker's")])
                mandates.enforce(grant, mandates.about_holder(grant, self._peer.uid, chain))
                lane = await self._lane(chain, None)
                await lane.call(granting.check_usable, lane.workspace, grant)
            except Denied as denial:
                raise UnusableGrant(grant.id, denial) from None

    async def admit(self, request: Open) -> None:
        """An unusable grant opens nothing. An interval that may do nothing holds the record of that."""
        try:
            await self.check(request.grants, [request.workspace, *(share.workspace for share in request.shared)])
        except UnusableGrant as denial:
            refusal = Open(request.workspace, request.name, Policy(operations=()), command=request.command)
            lane, summary = await self._registry.open(Opening(refusal, self._peer))
            asked = (Asked("open", "."),)
            try:
                await lane.submit(Submission(summary.id, self._peer, rejection=denial, asked=asked, under=denial.under))
            finally:
                with suppress(ObserverError):
                    await lane.call(lane.workspace.seal, summary.id)
