"""The verifier's part in grants: each claim of each, held against an interval's window."""

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from msgspec import Struct

from journal import mandates
from journal.canonical import SHORT_ID
from journal.errors import BadEvidence
from journal.grants import Grant
from journal.intervals import Commitment
from journal.mandates import Account, Claim, Finding
from journal.records import Record, Request
from journal.signatures import is_authentic


class ClaimRow(Struct, frozen=True):
    """A claim is not exercised if the grant does not make it, or no accepted change put it to the test."""

    grant: str
    claim: Claim
    result: Literal["pass", "fail", "not exercised"]
    problem: str = ""


class BrokenGrant(BadEvidence):
    def __init__(self, failed: ClaimRow, claims: tuple[ClaimRow, ...]) -> None:
        super().__init__(f"grant {failed.grant[:SHORT_ID]} {failed.problem}")
        self.claims = claims


class GrantClaims:
    """Totals begin where the commitment says, and take in every record of the window, whoever made it."""

    def __init__(self, commitment: Commitment, keys: Mapping[str, bytes]) -> None:
        authority, self._interval = commitment.authority, commitment.interval
        self._grants = [mandate.signed.grant for mandate in authority.mandates]
        self._accounts: dict[str, Account] = {}
        self._problems: dict[tuple[str, Claim], str] = {}
        for grant, mandate in zip(self._grants, authority.mandates, strict=True):
            self._accounts[grant.id] = Account(
                grant, mandate.spent.requests, mandate.spent.bytes_written, mandate.revoked
            )
            self._note(
                grant, [("signature", "" if is_authentic(mandate.signed, keys) else "is not signed by a trusted key")]
            )
            self._note(grant, mandates.about_holder(grant, authority.principal, commitment.chain_path))

    def _note(self, grant: Grant, findings: Iterable[Finding], where: str = "") -> None:
        for claim, problem in findings:
            if not self._problems.get((grant.id, claim)):
                self._problems[grant.id, claim] = problem and problem + where

    def follow(self, record: Record) -> None:
        event = record.event
        if not self._grants and not getattr(event, "under", ()):
            return
        if isinstance(event, Request) and event.interval == self._interval and event.outcome == "accepted":
            for grant in self._grants:
                findings = mandates.about_request(grant, self._accounts, record.time, event.changes)
                self._note(grant, findings, f" (record {record.seq})")
            is_sound = not any(self._problems.values())
            if is_sound and event.under != tuple(mandates.under(grant, event.changes) for grant in self._grants):
                raise BadEvidence("it does not name the grants and scopes that let it pass")
        mandates.follow(self._accounts, record)

    def rows(self) -> tuple[ClaimRow, ...]:
        """Raises `BrokenGrant` if one has failed."""
        rows = tuple(self._row(grant.id, claim) for grant in self._grants for claim in get_args(Claim))
        if failed := next((row for row in rows if row.result == "fail"), None):
            raise BrokenGrant(failed, rows)
        return rows

    def _row(self, grant: str, claim: Claim) -> ClaimRow:
        problem = self._problems.get((grant, claim))
        return ClaimRow(
            grant, claim, "not exercised" if problem is None else "fail" if problem else "pass", problem or ""
        )
