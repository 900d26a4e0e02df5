"""A delegate has its parent's authority, or less. The broker enforces this, and the verifier checks that it did."""

from collections.abc import Iterator

from journal.authority import Authority
from journal.constraints import Constraints, violations
from journal.grants import Mandate

MAX_DEPTH = 8


def widenings(delegate: Authority, parent: Authority) -> Iterator[str]:
    """Both are of one workspace."""
    own, theirs, launch = delegate.policy, parent.policy, parent.launch
    if not launch or not delegate.launch:
        yield "launch: only a run can delegate, and only to a run"
        return
    is_open = launch.network == "open"

    def is_under_a_wildcard(host: str) -> bool:
        return any(host.endswith(wider[1:]) for wider in launch.hosts if wider.startswith("*."))

    most = Constraints(
        workspace=parent.workspace,
        principal=parent.principal,
        scope=theirs.scope or None,
        deny=theirs.deny,
        allow=theirs.allow,
        hide=theirs.hide,
        operations=theirs.operations,
        max_file_bytes=theirs.max_file_bytes,
        max_bytes=theirs.max_bytes,
        max_changes=theirs.max_changes,
        lifetime=theirs.lifetime,
        races=theirs.races,
        derived=theirs.derived,
        read_only=launch.workspace == "read-only",
        witnessed=theirs.witnessed,
        read=launch.read,
        share=launch.share,
        hosts=None if is_open else (*launch.hosts, *filter(is_under_a_wildcard, delegate.launch.hosts)),
        forward=None if is_open else launch.forward,
        network=launch.network,
        profile=(launch.profile or "none") if delegate.launch.profile else None,
    )
    yield from violations(most, delegate)
    if beyond := set(delegate.launch.scratch) - set(launch.scratch):
        yield f"scratch: the parent has no {', '.join(sorted(beyond))}"
    if (delegate.launch.home, delegate.launch.returns) not in (("", ()), (launch.home, launch.returns)):
        yield "profile: expected the parent's HOME, or none"
    if (own.protect, own.committed, own.guard_git) != (theirs.protect, theirs.committed, theirs.guard_git):
        yield "protect: expected the parent's protected paths"
    if parent.expires and not (delegate.expires and delegate.expires <= parent.expires):
        yield f"lifetime: expected an end no later than the parent's, {parent.expires}"
    held = {mandate.signed: mandate for mandate in delegate.mandates}
    for mandate in parent.mandates:
        if mandate.signed not in held or not _is_no_fresher(held[mandate.signed], mandate):
            yield f"grants: expected the parent's {mandate.signed.grant.id}, with no less spent"


def _is_no_fresher(later: Mandate, earlier: Mandate) -> bool:
    is_spent = (
        later.spent.requests >= earlier.spent.requests and later.spent.bytes_written >= earlier.spent.bytes_written
    )
    return is_spent and later.revoked >= earlier.revoked
