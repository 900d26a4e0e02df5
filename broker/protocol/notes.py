"""The requests and replies about notes: what agents say of themselves."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from broker.protocol.names import Selector, Workspace
from broker.protocol.note_terms import MAX_LABEL_CHARACTERS, MAX_NOTE_BYTES, Kind
from journal.canonical import Count, Digest, Document, Time
from journal.disclosure import Concealed
from journal.errors import WrongCall
from journal.paths import path_fault

MAX_LISTED = 1000

Label = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_CHARACTERS)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]


class Claim(Document, frozen=True):
    """That an absolute path was written or removed. A folder stands for all below it."""

    path: str
    sha256: Digest | None = None
    removed: bool = False

    def __post_init__(self) -> None:
        if fault := path_fault(self.path[1:]) if self.path.startswith("/") else "it is not absolute":
            raise ValueError(f"'{self.path[:200]}' cannot be claimed: {fault}")
        if self.removed and self.sha256:
            raise ValueError("what was removed has no digest")


class Candidates(Document, frozen=True):
    """Floats, since a search space easily outgrows an integer."""

    remaining: Annotated[float, Meta(ge=0, le=1e300)]
    initial: Annotated[float, Meta(ge=1, le=1e300)] | None = None


class Note(Document, frozen=True):
    """Nothing in it is established."""

    kind: Kind
    text: Annotated[str, Meta(max_length=4000)] = ""
    role: Label | None = None
    model: Label | None = None
    harness: Label | None = None
    task: Label | None = None
    seed: Label | Count | None = None
    # The tokens that the task may take.
    budget: Count | None = None
    tool: Label | None = None
    failed: bool = False
    # What this one step took.
    tokens: Count | None = None
    seconds: Amount | None = None
    cost: Amount | None = None
    space: Candidates | None = None
    hypotheses: Candidates | None = None
    records: Annotated[tuple[Count, ...], Meta(max_length=MAX_LISTED)] = ()
    files: Annotated[tuple[Claim, ...], Meta(max_length=MAX_LISTED)] = ()
    # `files` are all that the run has changed.
    complete: bool = False


class Submitted(Document, frozen=True):
    """A run's socket goes by `note` and `input` alone."""

    note: Note
    # The broker keeps it only concealed.
    input: str | None = None
    workspace: Workspace | None = None
    interval: Selector = ""
    # Without it, a note goes to the latest interval where the sender has none open.
    only_open: bool = False


class AddNote(Struct, frozen=True, tag="note"):
    """Its handler reads `body`: a request that the session cannot parse is recorded, and ends the connection."""

    body: Raw = Raw(b"null")

    def submitted(self) -> Submitted:
        if len(self.body) > MAX_NOTE_BYTES:
            raise WrongCall(f"a note with its input can have {MAX_NOTE_BYTES} bytes, and this has {len(self.body)}")
        try:
            return msgspec.json.decode(self.body, type=Submitted)
        except ValueError as error:
            raise invalid(error) from None


def invalid(error: Exception) -> WrongCall:
    return WrongCall(f"the note is not valid: {str(error)[:500]}")


class AskNotes(Document, frozen=True, tag="notes"):
    """A `Noted`, then a stream of `Kept`, one on a line and just as they are stored, damage included."""

    workspace: Workspace
    interval: Selector = ""


class DeleteNotes(Document, frozen=True, tag="delete-notes"):
    workspace: Workspace
    interval: Selector = ""
    # Those of every interval of the workspace.
    all: bool = False


AboutNotes = AddNote | AskNotes | DeleteNotes


class Kept(Struct, frozen=True, omit_defaults=True):
    """A note, and what the broker knows of it."""

    time: Time
    source: Literal["run", "host"]
    note: Note
    input: Concealed | None = None


class Noted(Struct, frozen=True):
    """Notes belong to a run's first interval."""

    interval: str
    # Whether one of its notes was refused for lack of room.
    overflowed: bool = False


class Deleted(Struct, frozen=True):
    intervals: int
