"""What a consumer demands of an interval's authority. It must be as narrow or narrower."""

from collections.abc import Iterator, Sequence

from journal.authority import ALL_OPERATIONS, Authority, Lifetime, Patterns
from journal.canonical import Count, Digest, Document
from journal.entries import RequestOp
from journal.paths import below


class Constraints(Document, frozen=True):
    """One that is left out matches anything."""

    name: str | None = None
    workspace: str | None = None
    principal: Count | None = None
    scope: Patterns | None = None
    deny: Patterns | None = None
    allow: Patterns | None = None
    operations: tuple[RequestOp, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    max_changes: Count | None = None
    lifetime: Lifetime | None = None
    read_only: bool = False
    read: Patterns | None = None
    variables: Patterns | None = None
    executable: Digest | None = None
    broker: Digest | None = None


def _show(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return "none" if value is None else str(value)


def _covers(folders: Sequence[str], paths: Sequence[str]) -> bool:
    return all(any(below(folder, path) is not None for folder in folders) for path in paths)


def violations(wanted: Constraints, authority: Authority) -> Iterator[str]:
    """Each names its rule, with what was expected and what the authority holds."""
    policy, launch = authority.policy, authority.launch

    def violation(rule: str, expected: str, actual: object) -> str:
        return f"{rule}: expected {expected}, but the authority has {_show(actual)}"

    for rule, actual in (
        ("name", authority.name),
        ("workspace", authority.workspace),
        ("principal", authority.principal),
        ("executable", authority.digests.executable),
        ("broker", authority.digests.broker),
    ):
        if (expected := getattr(wanted, rule)) not in (None, actual):
            yield violation(rule, str(expected), actual)
    for rule in ("max_file_bytes", "max_bytes", "max_changes", "lifetime"):
        most, limit = getattr(wanted, rule), getattr(policy, rule)
        if most is not None and (limit is None or limit > most):
            yield violation(rule, f"at most {most}", "no limit" if limit is None else limit)
    if wanted.scope and not (policy.scope and _covers(wanted.scope, policy.scope)):
        yield violation("scope", f"nothing beyond {_show(wanted.scope)}", policy.scope or "the whole workspace")
    if wanted.deny and not set(wanted.deny) <= set(policy.deny):
        yield violation("deny", f"at least {_show(wanted.deny)}", policy.deny)
    # An exception that nobody declared could lift the declared deny patterns.
    allowed = () if wanted.allow is None and wanted.deny else wanted.allow
    for rule, permitted, held in (
        ("allow", allowed, policy.allow),
        ("operations", wanted.operations, ALL_OPERATIONS if policy.operations is None else policy.operations),
        ("variables", wanted.variables, launch.variables if launch else ("all",)),
    ):
        if permitted is not None and not set(held) <= set(permitted):
            yield violation(rule, f"at most {_show(permitted)}", held)
    readable = launch.read if launch else ("/",)
    if wanted.read is not None and not _covers(wanted.read, readable):
        yield violation("read", f"nothing beyond {_show(wanted.read)}", readable)
    if wanted.read_only and not (launch and launch.workspace == "read-only"):
        yield violation("read_only", "a run with a read-only workspace", "no such launch")
