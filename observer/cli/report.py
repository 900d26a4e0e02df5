"""What `verify` says of any kind of evidence."""

from typing import NamedTuple

from observer.cli import output


class Report(NamedTuple):
    verified: list[str]
    blocks: list[str]
    not_checked: list[str]
    limits: list[str]

    @classmethod
    def of_fault(cls, fault: str) -> "Report":
        return cls([], [fault], ["all that follows that fault"], [])

    def show(self, verdict: str, subject: str, facts: dict[str, object], *, as_json: bool) -> None:
        if as_json:
            output.print_json({"verdict": verdict, **facts, **self._asdict()})
            return
        output.say(f"{verdict}: {subject}")
        titles = ("Verified", "Blocks admission" if self.verified else "Blocks", "Not checked", "Does not assert")
        for title, lines in zip(titles, self, strict=True):
            for line in [f"{title}:", *(f"  {line}" for line in lines)] if lines else ():
                output.say(line)
