"""From a parent's authority and its wishes to a delegate's. A wish for more is kept, so that it can be refused."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from broker.protocol.mandating import Delegate
from isolation.destinations import Destinations
from journal.authority import Launch, Policy
from journal.paths import below, is_within
from journal.rules import Globs, is_anchored, literal

T = TypeVar("T")

_CEILINGS = ("operations", "max_file_bytes", "max_bytes", "max_changes", "lifetime")


def _joined(old: Sequence[T], new: Sequence[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys((*old, *new)))


def rooted(patterns: Sequence[str], top: str | None) -> list[str]:
    """`top` is where they start in this workspace."""
    return [
        f"{literal(top)}/{pattern.lstrip('/')}" if top and is_anchored(pattern) else pattern for pattern in patterns
    ]


def _overlap(one: str, other: str) -> bool:
    return any(Globs([a]).match(b.strip("/")) for a, b in ((one, other), (other, one)))


def _inside(workspace: str, paths: Sequence[str]) -> list[str]:
    if is_within(workspace, paths):
        return [""]
    return [inner for path in paths if (inner := below(workspace, path))]


def _scope(parent: Policy, workspace: str, wishes: Delegate) -> list[str] | None:
    """None for the parent's own."""
    if not wishes.policy.scope and not wishes.within:
        return None
    pairs = ((a, b) for a in parent.scope or ("",) for b in _inside(workspace, (*wishes.within, *wishes.share)))
    common = [max(pair, key=len) for pair in pairs if below(*sorted(pair, key=len)) is not None]
    return [*_inside(workspace, wishes.policy.scope), *common]


def policy_for(parent: Policy, workspace: str, wishes: Delegate) -> Policy:
    asked, top = wishes.policy, below(workspace, wishes.top)
    deny, hide, derived = (rooted(each, top) for each in (asked.deny, asked.hide, asked.derived))
    # An inherited exception would lift what the delegate is now denied.
    allow = [pattern for pattern in parent.allow if not any(_overlap(pattern, denied) for denied in deny)]
    policy = replace(
        parent,
        deny=_joined(parent.deny, deny),
        hide=_joined(parent.hide, hide),
        allow=_joined(allow, rooted(asked.allow, top)),
        derived=_joined(parent.derived, derived),
        witnessed=parent.witnessed or asked.witnessed,
        races=wishes.races or parent.races,
        **{key: value for key in _CEILINGS if (value := getattr(asked, key)) is not None},
    )
    scope = _scope(parent, workspace, wishes)
    # A workspace where the parent may do nothing is no reason to refuse a wish that is about the others.
    if scope == [] or (parent.operations == () and not _inside(workspace, asked.scope)):
        return replace(policy, operations=())
    return policy if scope is None else replace(policy, scope=() if "" in scope else _joined((), scope))


def launch_for(parent: Launch, workspaces: Sequence[str], wishes: Delegate) -> Launch:
    """A delegate sees what its parent sees. So only a path that lies beyond that is added."""
    seen = (*workspaces, *parent.read, *parent.scratch)
    beyond = [path for path in (*wishes.share, *wishes.policy.scope) if not is_within(path, workspaces)]
    launch = replace(
        parent,
        read=_joined(parent.read, [path for path in wishes.read if not is_within(path, seen)]),
        share=_joined(parent.share, beyond),
        scratch=_joined(parent.scratch, wishes.scratch),
    )
    if wishes.profile == "none":
        launch = replace(launch, profile="", home="", returns=())
    elif wishes.profile:
        launch = replace(launch, profile=wishes.profile)
    Destinations(wishes.hosts)
    if wishes.hosts or wishes.forward:
        return replace(launch, network="proxy", hosts=wishes.hosts, forward=wishes.forward)
    if wishes.network in ("none", "open"):
        return replace(launch, network=wishes.network, hosts=(), forward=())
    return launch
