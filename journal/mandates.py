"""A grant applied to a request. The broker enforces these rules, and the verifier checks that it did."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from journal.canonical import SHORT_ID, in_seconds
from journal.entries import Change
from journal.errors import Denied
from journal.grants import Grant, Under
from journal.paths import below
from journal.records import Granting, Record, Request

Claim = Literal[
    "signature", "principal", "workspace", "validity", "revocation", "single-use",
    "operations", "paths", "exact", "write-cap", "total-cap",
]  # fmt: skip
# A claim that was put to the test, and what is wrong, if anything.
Finding = tuple[Claim, str]

_REASONS: dict[Claim, str] = {
    "validity": "grant-expired",
    "revocation": "grant-revoked",
    "single-use": "grant-reused",
    "write-cap": "grant-cap",
    "total-cap": "grant-cap",
}


class Account(Struct):
    """How a grant stands in its workspace's chain."""

    grant: Grant
    requests: int = 0
    bytes_written: int = 0
    revoked: bool = False


class Standing(Struct):
    """What counts against an interval's quotas so far, and how its grants stand."""

    changes: int = 0
    bytes_written: int = 0
    grants: dict[str, Account] = {}


def follow(accounts: dict[str, Account], record: Record) -> None:
    event = record.event
    if isinstance(event, Request):
        for named in event.under if event.outcome == "accepted" else ():
            if account := accounts.get(named.grant):
                account.requests += 1
                account.bytes_written += sum(change.written for change in event.changes)
    elif isinstance(event, Granting):
        if event.terms:
            accounts.setdefault(event.grant, Account(event.terms))
        elif event.grant in accounts:
            accounts[event.grant].revoked = True


def enforce(grant: Grant, findings: Iterable[Finding]) -> None:
    for claim, problem in findings:
        if problem:
            raise Denied(_REASONS.get(claim, "grant-mismatch"), f"grant {grant.id[:SHORT_ID]} {problem}")


def _unless(holds: bool, claim: Claim, problem: str) -> Finding:
    return claim, "" if holds else problem


def about_holder(grant: Grant, principal: int, chain: str) -> Iterator[Finding]:
    yield _unless(grant.principal == principal, "principal", f"is for uid {grant.principal}, not {principal}")
    yield _unless(grant.workspace == chain, "workspace", f"is for {grant.workspace}, not {chain}")


def about_use(grant: Grant, account: Account | None, time: str, requests: int = 1) -> Iterator[Finding]:
    """Whether it allows that many more requests at `time`."""
    yield _unless(time < grant.expires, "validity", f"expired at {in_seconds(grant.expires)}")
    yield _unless(time >= grant.not_before, "validity", f"is not valid before {in_seconds(grant.not_before)}")
    if account is None or account.grant != grant:
        yield "workspace", f"is not in the history of {grant.workspace}"
        return
    yield _unless(not account.revoked, "revocation", "was revoked")
    if grant.single_use:
        yield _unless(account.requests + requests <= 1, "single-use", "is for a single use, and has had it")


def _covering(grant: Grant, path: str) -> str | None:
    paths = (grant.exact.path,) if grant.exact else grant.paths
    return next((each for each in paths if below(each, path) is not None), None) if paths else "."


def about_path(grant: Grant, op: str, path: str) -> Iterator[Finding]:
    if grant.exact:
        is_it = (op, path) == ("write", grant.exact.path)
        yield _unless(is_it, "exact", f"allows only a write of '{grant.exact.path}', not a {op} of '{path}'")
    if grant.operations is not None:
        yield _unless(op in grant.operations, "operations", f"allows {', '.join(grant.operations)}, but no {op}")
    if grant.paths:
        yield _unless(bool(_covering(grant, path)), "paths", f"covers {', '.join(grant.paths)}, but not '{path}'")


def about_size(grant: Grant, size: int, total: int) -> Iterator[Finding]:
    """`size` is one write's, and `total` all that was written under the grant, with it."""
    if (cap := grant.max_file_bytes) is not None:
        yield _unless(size <= cap, "write-cap", f"has a cap of {cap} bytes for each write, and this has {size}")
    if (cap := grant.max_bytes) is not None:
        yield _unless(total <= cap, "total-cap", f"has a cap of {cap} bytes in all, and this makes {total}")


def about_request(
    grant: Grant, accounts: Mapping[str, Account], time: str, changes: Sequence[Change]
) -> Iterator[Finding]:
    yield from about_use(grant, account := accounts.get(grant.id), time)
    total = account.bytes_written if account else 0
    for change in changes:
        for path in change.paths:
            yield from about_path(grant, change.op, path)
        if change.op == "write" and change.after:
            yield from about_size(grant, change.written, total := total + change.written)
            if grant.exact:
                wanted, found = grant.exact.sha256, change.after.sha256
                yield _unless(wanted == found, "exact", f"is for the content {wanted}, not {found}")


def under(grant: Grant, changes: Sequence[Change]) -> Under:
    """What the record of these changes says of the grant."""
    scopes = {f"{change.op}:{_covering(grant, path)}" for change in changes for path in change.paths}
    return Under(grant.id, tuple(sorted(scopes)))
