"""The requests and replies about notes: what agents say of themselves."""

from journal.canonical import Document


class AddNote(Document, frozen=True, tag="note"):
    pass


AboutNotes = AddNote
