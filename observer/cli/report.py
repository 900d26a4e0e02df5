"""What `verify` says of any kind of evidence."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from journal.grant_claims import ClaimRow
from observer.cli import output


class Report(NamedTuple):
    verified: list[str]
    blocks: list[str]
    not_checked: list[str]
    limits: list[str]
    claims: Sequence[ClaimRow] = ()

    @classmethod
    def of_fault(cls, fault: str, claims: Sequence[ClaimRow] = ()) -> "Report":
        return cls([], [fault], ["all that follows that fault"], [], claims)

    def show(self, verdict: str, subject: str, facts: dict[str, object], *, as_json: bool) -> None:
        if as_json:
            output.print_json({"verdict": verdict, **facts, **self._asdict()})
            return
        output.say(f"{verdict}: {subject}")
        titles = ("Verified", "Blocks admission" if self.verified else "Blocks", "Not checked", "Does not assert")
        for title, lines in zip(titles, self[:4], strict=True):
            for line in [f"{title}:", *(f"  {line}" for line in lines)] if lines else ():
                output.say(line)
        for grant, rows in groupby(self.claims, lambda row: row.grant):
            output.say(f"Grant {grant}:")
            for row in rows:
                output.say(f"  {row.claim:<12}{row.result}{f': it {row.problem}' if row.problem else ''}")
