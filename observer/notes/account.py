"""What `show` says of a run's notes."""

from collections.abc import Sequence

from msgspec import Struct

from broker.protocol.note_terms import LABELS
from broker.protocol.notes import Kept, Note
from broker.protocol.replies import Row, Summary
from broker.protocol.review import Selection, Step
from journal.entries import Entry
from journal.errors import ObserverError
from journal.paths import below
from observer.client.blocking import Client
from observer.notes.comparing import Comparison, DualValue
from observer.review import queries


class Account(Struct, rename={"dual_values": "dualValues"}):
    count: int = 0
    # Why these may not be all that the agent said.
    problems: list[str] = []
    labels: dict[str, list[str]] = {}
    # Whether the agent said that it named every change.
    complete: bool = False
    # Of the whole run, whichever paths are asked for.
    disagreements: int = 0
    dual_values: list[DualValue] = []
    about_records: list[Kept] = []


def problems_of(damaged: int, overflowed: bool) -> list[str]:
    return [
        *([f"damaged lines were passed over: {damaged}"] if damaged else []),
        *(["some were refused for lack of room"] if overflowed else []),
    ]


def account_of(client: Client, summary: Summary, rows: Sequence[Row], paths: Sequence[str]) -> Account:
    """Whatever is wrong with the notes, the rest of `show` stands."""
    account = Account()
    try:
        found = client.notes("/", summary.id)
        notes = [kept.note for kept in found.notes]
        account.count, account.problems = len(notes), problems_of(found.damaged, found.overflowed)
        account.labels = {label: values for label in (*LABELS, "budget") if (values := _values_of(label, notes))}
        account.about_records = [kept for kept in found.notes if kept.note.records]
        account.complete = any(note.complete for note in notes)
        duals = _compare(client, summary, rows, notes) if account.complete or any(note.files for note in notes) else []
    except ObserverError as error:
        account.problems.append(str(error))
        return account
    account.disagreements = sum(dual.agreement == "disagree" for dual in duals)
    account.dual_values = [d for d in duals if not paths or any(below(path, d.path) is not None for path in paths)]
    return account


def _values_of(label: str, notes: Sequence[Note]) -> list[str]:
    return list(dict.fromkeys(str(value) for note in notes if (value := getattr(note, label)) is not None))


def _compare(client: Client, summary: Summary, rows: Sequence[Row], notes: Sequence[Note]) -> list[DualValue]:
    selected, steps = queries.steps(client, Selection(summary.workspace, summary.id))
    launch = summary.authority.launch
    # The selection brings the delegates along, and they answer for their own changes.
    own = {summary.id, *summary.run}
    steps = [step for step in steps if step.interval in own]
    workspaces = [scope.workspace for scope in selected.scopes]
    scopes = {scope.interval: number for number, scope in enumerate(selected.scopes) if scope.interval in own}
    # Writing the bytes that a file already holds is no step, but it bears a claim out.
    for row in rows:
        is_same = row.op in ("write", "touch") and row.sha256 and row.sha256 == row.replaced
        if is_same and row.outcome == "accepted" and row.interval in scopes:
            entry = Entry("file", sha256=row.sha256)
            steps.append(Step(row.record, row.time, row.path, entry, entry, scope=scopes[row.interval]))
    steps.sort(key=lambda step: step.record)
    return Comparison(workspaces, launch.scratch if launch else (), steps).against(notes)
