"""The requests and replies about grants and delegates."""

from msgspec import Struct

from broker.protocol.names import Selector, Workspace
from journal.authority import Lifetime, Name, Network, Patterns, Policy, Port, Races
from journal.canonical import Count, Digest, Document, Time
from journal.grants import Exact, GrantPaths, Grants
from journal.ops import Op


class Issue(Document, frozen=True, tag="grant"):
    """It is valid for `seconds`, from `not_before` or from now. Left out, the principal is the peer."""

    workspace: Workspace
    seconds: Lifetime
    not_before: Time | None = None
    principal: Count | None = None
    paths: GrantPaths = ()
    operations: tuple[Op, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    single_use: bool = False
    exact: Exact | None = None


class Revoke(Document, frozen=True, tag="revoke"):
    workspace: Workspace
    grant: Selector
    # Whose history holds it, if not the peer's.
    principal: Count | None = None


class ListGrants(Document, frozen=True, tag="grants"):
    workspace: Workspace
    principal: Count | None = None


class Delegate(Document, frozen=True, tag="delegate"):
    """On a run's socket. What is left out is as the parent has it.

    The `policy` has absolute scopes, and patterns that start at `top`. Without a scope, the delegate is held to those
    parts of the parent's that lie `within` these paths, if there are any.
    """

    name: Name
    top: Workspace
    policy: Policy = Policy()
    races: Races | None = None
    within: Patterns = ()
    grants: Grants = ()
    read: Patterns = ()
    share: Patterns = ()
    scratch: Patterns = ()
    network: Network | None = None
    hosts: Patterns = ()
    forward: tuple[Port, ...] = ()
    profile: Name | None = None


class Redeem(Document, frozen=True, tag="redeem"):
    """A launcher asks what it may open with a ticket."""

    ticket: Digest


class Settle(Document, frozen=True, tag="settle"):
    """On a run's socket. Answered once its views show all that others have changed."""


Mandating = Issue | Revoke | ListGrants | Delegate | Redeem | Settle


class Ticket(Struct, frozen=True):
    ticket: str
