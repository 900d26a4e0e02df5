"""What a consumer or a parent demands of an interval's authority. It must be as narrow or narrower."""

from collections.abc import Iterator, Sequence
from posixpath import normpath
from typing import get_args

from journal.authority import Authority, Lifetime, Network, Patterns, Port, Races
from journal.canonical import Count, Digest, Document, Identifier
from journal.ops import ALL_OPERATIONS, Op
from journal.paths import below, is_within


class Constraints(Document, frozen=True):
    """One that is left out matches anything."""

    name: str | None = None
    workspace: str | None = None
    principal: Count | None = None
    scope: Patterns | None = None
    deny: Patterns | None = None
    allow: Patterns | None = None
    hide: Patterns | None = None
    operations: tuple[Op, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    max_changes: Count | None = None
    lifetime: Lifetime | None = None
    races: Races | None = None
    derived: Patterns | None = None
    # The ids of grants that it must be under, and a uid that must have issued one of its grants.
    grants: tuple[Identifier, ...] | None = None
    granted_by: Count | None = None
    read_only: bool = False
    witnessed: bool = False
    read: Patterns | None = None
    variables: Patterns | None = None
    share: Patterns | None = None
    # Relative to the workspace, where they lie in it.
    scratch: Patterns | None = None
    hosts: Patterns | None = None
    forward: tuple[Port, ...] | None = None
    network: Network | None = None
    profile: str | None = None
    executable: Digest | None = None
    broker: Digest | None = None

    def __post_init__(self) -> None:
        check_scope(self.scope)


def check_scope(scope: Patterns | None) -> None:
    if scope == ():
        raise ValueError('an empty scope is ambiguous: write ["."] for the whole workspace')


def show(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)


def covers(folders: Sequence[str], paths: Sequence[str]) -> bool:
    normal = ["" if (folder := normpath(each)) == "." else folder for each in folders]
    return all(is_within(path, normal) for path in paths)


def violations(wanted: Constraints, authority: Authority) -> Iterator[str]:
    """Each names its rule, with what was expected and what the authority holds. Hosts must be HOST:PORT."""
    policy, launch = authority.policy, authority.launch
    enclosed = launch is not None and launch.network != "open"

    def violation(rule: str, expected: str, actual: object) -> str:
        return f"{rule}: expected {expected}, but the authority has {show(actual)}"

    for rule, actual in (
        ("name", authority.name),
        ("workspace", authority.workspace),
        ("principal", authority.principal),
        ("executable", authority.digests.executable),
        ("profile", (launch and launch.profile) or "none"),
        ("broker", authority.digests.broker),
    ):
        if (expected := getattr(wanted, rule)) not in (None, actual):
            yield violation(rule, str(expected), actual)
    for rule in ("max_file_bytes", "max_bytes", "max_changes", "lifetime"):
        most, limit = getattr(wanted, rule), getattr(policy, rule)
        if most is not None and (limit is None or limit > most):
            yield violation(rule, f"at most {most}", "no limit" if limit is None else limit)
    if wanted.scope and not covers(wanted.scope, policy.scope or ("",)):
        yield violation("scope", f"nothing beyond {show(wanted.scope)}", policy.scope or "the whole workspace")
    for rule, needed, patterns in (("deny", wanted.deny, policy.deny), ("hide", wanted.hide, policy.hide)):
        if needed and not set(needed) <= set(patterns):
            yield violation(rule, f"at least {show(needed)}", patterns)
    # An exception that nobody declared could lift the declared deny patterns.
    allowed = () if wanted.allow is None and wanted.deny else wanted.allow
    for rule, permitted, held in (
        ("allow", allowed, policy.allow),
        ("operations", wanted.operations, ALL_OPERATIONS if policy.operations is None else policy.operations),
        ("variables", wanted.variables, launch.variables if launch else ("all",)),
        ("derived", wanted.derived, policy.derived),
        ("hosts", wanted.hosts, launch.hosts if launch and enclosed else ("all",)),
        ("forward", wanted.forward, launch.forward if launch and enclosed else ("all",)),
    ):
        if permitted is not None and not set(held) <= set(permitted):
            yield violation(rule, f"at most {show(permitted)}", held)
    scratch = tuple(below(authority.workspace, path) or path for path in launch.scratch) if launch else ()
    for rule, folders, paths in (
        ("read", wanted.read, launch.read if launch else ("/",)),
        ("share", wanted.share, launch.share if launch else ()),
        ("scratch", wanted.scratch, scratch),
    ):
        if folders is not None and not covers(folders, paths):
            yield violation(rule, f"nothing beyond {show(folders)}", paths)
    network = launch.network if launch else "open"
    if wanted.network and get_args(Network).index(network) > get_args(Network).index(wanted.network):
        yield violation("network", f"at most {wanted.network}", network)
    if wanted.races == "refuse" and policy.races != "refuse":
        yield violation("races", "refuse", policy.races)
    grants = [mandate.signed.grant for mandate in authority.mandates]
    if wanted.grants and not set(wanted.grants) <= {grant.id for grant in grants}:
        yield violation("grants", f"at least {show(wanted.grants)}", tuple(grant.id for grant in grants))
    if wanted.granted_by not in (None, *(grant.issuer for grant in grants)):
        yield violation("granted_by", f"a grant by uid {wanted.granted_by}", tuple(grant.issuer for grant in grants))
    if wanted.witnessed and not policy.witnessed:
        yield violation("witnessed", "a commitment that is cosigned before the first change", "no such demand")
    if wanted.read_only and not (launch and launch.workspace == "read-only"):
        yield violation("read_only", "a run with a read-only workspace", "no such launch")
