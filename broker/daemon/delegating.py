"""A run's delegates. The run asks on its own socket, and gets a ticket that only its launcher can redeem."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from broker import narrowing
from broker.daemon.grants import Grants, UnusableGrant
from broker.daemon.lane import Lane
from broker.daemon.registry import Registry
from broker.keeper.commit import Submission
from broker.keeper.opening import covering, held_to
from broker.keeper.workspace import Workspace
from broker.protocol.mandating import Delegate, Ticket
from broker.protocol.requests import Open, Share
from isolation.processes import lineage
from journal import clock
from journal.authority import MAX_NAME_CHARACTERS, Authority, Launch, Parent, Policy
from journal.canonical import digest, encode
from journal.delegation import MAX_DEPTH, widenings
from journal.errors import Denied, Refused, WrongCall
from journal.grants import MAX_GRANTS_PER_RUN, Under
from journal.intervals import Commitment
from journal.paths import below
from journal.records import Asked, Delegation, Peer
from journal.rules import Globs, check_policy

_MAX_UNREDEEMED = 256
# The delegate's launcher, the process that forks those, and the parent's launcher.
_STEPS_TO_THE_LAUNCHER = 2


class Permit(NamedTuple):
    """All that a ticket stands for. The lists have one item for each workspace."""

    request: Open
    intervals: tuple[str, ...]
    parents: list[Parent]
    until: list[str | None]
    depth: int
    # The pid of the parent's launcher.
    launcher: int

    def request_like(self, given: Open) -> Open:
        """The launcher adds only what it alone knows."""
        allowed, built = self.request.launch, given.launch
        assert allowed and built
        if replace(allowed, executable=built.executable, variables=built.variables) != built:
            raise Refused("the sandbox is not the one that this delegate was allowed")
        return replace(self.request, launch=built, command=given.command)


class Tickets:
    def __init__(self) -> None:
        self.permits: dict[str, Permit] = {}

    def look_up(self, ticket: str, peer: Peer) -> Permit:
        permit, family = self.permits.get(ticket), [pid for pid, _ in lineage(peer.pid)]
        if permit is None or family[_STEPS_TO_THE_LAUNCHER:][:1] != [permit.launcher]:
            raise Refused("that ticket is used, its run has ended, or it is another run's")
        return permit


class Delegator:
    """Of one run. `parts` has each of its workspaces' lane and commitment."""

    def __init__(
        self, registry: Registry, tickets: Tickets, launcher: Peer, parts: Sequence[tuple[Lane, Commitment]], depth: int
    ) -> None:
        self._registry, self._permits, self._launcher, self._depth = registry, tickets.permits, launcher, depth
        self._lane, self._commitments = parts[0][0], [commitment for _, commitment in parts]
        self._issued: list[str] = []

    async def delegate(self, wishes: Delegate, peer: Peer) -> Ticket:
        interval, own = self._commitments[0].interval, self._commitments[0].authority
        if "/" in wishes.name:
            raise WrongCall("a delegate's name cannot hold a slash")
        if own.parent:
            # Else it could give its delegate the name of a sibling of its own.
            wishes = replace(wishes, name=f"{own.name}/{wishes.name}"[:MAX_NAME_CHARACTERS])
        try:
            request = await self._request_for(wishes)
        except Denied as denial:
            under: tuple[Under, ...] = denial.under if isinstance(denial, UnusableGrant) else ()
            asked = (Asked("delegate", wishes.name),)
            await self._lane.submit(Submission(interval, peer, rejection=denial, asked=asked, under=under))
            raise
        ids = tuple(secrets.token_hex(16) for _ in self._commitments)
        record = await self._lane.call(_record, self._lane.workspace, Delegation(interval, peer, ids[0], wishes.name))
        parents = [
            Parent(each.actor, each.interval, digest("commitment", encode(each)), record) for each in self._commitments
        ]
        until = [each.authority.expires for each in self._commitments]
        self._issued.append(ticket := secrets.token_hex(32))
        self._permits[ticket] = Permit(request, ids, parents, until, self._depth + 1, self._launcher.pid)
        return Ticket(ticket)

    async def _request_for(self, wishes: Delegate) -> Open:
        parents = [commitment.authority for commitment in self._commitments]
        workspaces = [parent.workspace for parent in parents]
        grants = tuple(
            dict.fromkeys((*(each.signed for parent in parents for each in parent.mandates), *wishes.grants))
        )
        self._check_limits(len(grants))
        await Grants(self._launcher, self._registry).check(grants, workspaces)
        assert parents[0].launch
        launch, policies = narrowing.launch_for(parents[0].launch, workspaces, wishes), []
        for parent, commitment in zip(parents, self._commitments, strict=True):
            policy = held_to(grants, parent.workspace, narrowing.policy_for(parent.policy, parent.workspace, wishes))
            check_policy(policy)
            _check_hiding(policy, parent, launch)
            if wider := list(widenings(replace(parent, policy=policy, launch=launch), parent)):
                raise Denied("widened", f"a delegate cannot have more than its parent: {'; '.join(wider)}")
            # A grant's account is kept in its own workspace's chain, which an open interval cannot leave.
            if any(each.grant.workspace != commitment.chain_path for each in covering(wishes.grants, parent.workspace)):
                raise Denied("grant-mismatch", f"a grant for this delegate must be for {commitment.chain_path}")
            policies.append(policy)
        shared = tuple(map(Share, workspaces[1:], policies[1:]))
        return Open(workspaces[0], wishes.name, policies[0], launch=launch, shared=shared, grants=grants)

    def _check_limits(self, grants: int) -> None:
        self._issued = [ticket for ticket in self._issued if ticket in self._permits]
        if len(self._issued) >= _MAX_UNREDEEMED:
            del self._permits[self._issued.pop(0)]
        if self._depth >= MAX_DEPTH:
            raise Denied("too-large", f"delegates can be nested {MAX_DEPTH} deep")
        if grants > MAX_GRANTS_PER_RUN:
            raise Denied("too-large", f"a run can have {MAX_GRANTS_PER_RUN} grants, its ancestors' included")

    def end(self) -> None:
        for ticket in self._issued:
            self._permits.pop(ticket, None)


def _check_hiding(policy: Policy, parent: Authority, launch: Launch) -> None:
    """Only a view hides anything."""
    if added := [pattern for pattern in policy.hide if pattern not in parent.policy.hide]:
        if launch.workspace != "view":
            raise WrongCall("--hide needs the view, which a --read-only run and its delegates do not have")
        for place in launch.scratch:
            if Globs(added).match(below(parent.workspace, place) or ""):
                raise WrongCall(f"{place} is a scratch folder, which cannot be hidden from a delegate")


def _record(workspace: Workspace, event: Delegation) -> str:
    """Returns the record's hash."""
    workspace.room.require_some()
    with workspace.recording() as journal:
        if event.interval not in journal.intervals:
            raise Refused("the interval is sealed")
        journal.record(clock.now(), journal.intervals[event.interval].commitment.actor, event, journal.tree)
        return journal.chain.hash
