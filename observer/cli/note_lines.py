"""Notes, and claims beside observations, in words."""

from collections import Counter
from collections.abc import Iterator

from broker.protocol.note_terms import LABELS
from broker.protocol.notes import Kept, Note
from journal.canonical import SHORT_ID, in_seconds
from observer.cli.output import listed, plural
from observer.cli.screen import Screen
from observer.notes.account import Account
from observer.notes.comparing import DualValue

_AGREEMENTS_SHOWN = 20
_FLAGS = {
    "claimed-not-observed": "claimed and not observed",
    "observed-not-claimed": "observed and not claimed",
    "other-digest": "other digest",
}


def _details(note: Note) -> Iterator[str]:
    for name in (*LABELS, "budget", "tokens", "seconds", "cost"):
        if (value := getattr(note, name)) is not None:
            yield f"{name} {value}"
    for name in ("space", "hypotheses"):
        if candidates := getattr(note, name):
            yield f"{name} {candidates.remaining:.15g}" + (f"/{candidates.initial:.15g}" if candidates.initial else "")
    for verb, removed in (("wrote", False), ("removed", True)):
        if paths := [claim.path for claim in note.files if claim.removed == removed]:
            yield f"{verb} {listed(paths)}"
    if note.complete:
        yield "changed nothing else" if note.files else "wrote nothing"
    if note.records:
        yield f"about record {listed([str(record) for record in note.records])}"


def _gist(note: Note) -> str:
    what = " ".join(filter(None, (note.kind, note.tool, "(failed)" if note.failed else "")))
    return f"{what}: {note.text}" if note.text else what


def line_of(kept: Kept) -> str:
    details = [*_details(kept.note), *([f"input concealed as {kept.input.digest[:SHORT_ID]}"] if kept.input else [])]
    return f"{in_seconds(kept.time)}  {kept.source:<4}  {_gist(kept.note)}" + (
        f" [{'; '.join(details)}]" if details else ""
    )


def by_record(account: Account) -> dict[int, list[str]]:
    lines: dict[int, list[str]] = {}
    for kept in account.about_records:
        for record in set(kept.note.records):
            lines.setdefault(record, []).append(_gist(kept.note))
    return lines


def facts(account: Account) -> Iterator[tuple[str, str]]:
    if account.count:
        labels = (f"{label} {listed(values)}" for label, values in account.labels.items())
        yield "notes", "; ".join((f"{account.count}, self-reported", *labels))
    for problem in account.problems:
        yield "notes", problem
    if account.disagreements:
        yield "flagged", f"{plural(account.disagreements, 'disagreement')} between claims and observations"
    elif account.complete:
        yield "claims", "said to be complete, and nothing observed disagrees"


def say_claims(account: Account, screen: Screen, *, unfolded: bool) -> None:
    """A disagreement is never folded."""
    if account.dual_values:
        screen.say()
        screen.say((f"{'':<11}{'claimed':<14}{'observed':<14}path", "dim"))
    folded, room = Counter[str](), _AGREEMENTS_SHOWN
    for dual in account.dual_values:
        if dual.flag or unfolded:
            _say_dual(dual, screen)
        elif dual.reported_value and room:
            room -= 1
            _say_dual(dual, screen)
        else:
            folded["further claims" if dual.reported_value else "changes of which no claim speaks"] += 1
    for what, count in folded.items():
        screen.say((f"{what}: {count:,} folded; --all shows them", "dim"))


def _say_dual(dual: DualValue, screen: Screen) -> None:
    style = {"agree": "green", "disagree": "red"}.get(dual.agreement, "dim")
    values = "".join(f"{value[:SHORT_ID] or '-':<14}" for value in (dual.reported_value, dual.observed_value))
    screen.say((f"{dual.agreement:<11}", style), values, dual.path, f": {_FLAGS[dual.flag]}" if dual.flag else "")
