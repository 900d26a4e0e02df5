"""The calls about notes that both clients make."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import msgspec
from msgspec import Raw, Struct

from broker.protocol.note_terms import Kind
from broker.protocol.notes import AddNote, AskNotes, Kept, Noted, invalid
from journal.errors import WrongCall
from observer.client.core import Call
from observer.client.places import AnyPath, absolute, spelled
from observer.notes import labels

_decode = msgspec.json.Decoder(Kept).decode


class Said(TypedDict, total=False):
    """What a note can say. Paths are relative to the workspace."""

    text: str
    role: str
    model: str
    harness: str
    task: str
    seed: str | int
    budget: int
    tool: str
    input: str
    failed: bool
    tokens: int
    seconds: float
    cost: float
    # How many candidates remain, or that and how many there were at first.
    space: float | tuple[float, float]
    hypotheses: float | tuple[float, float]
    records: Sequence[int]
    # Paths, or the SHA-256 of each.
    wrote: Sequence[AnyPath] | Mapping[Any, str | None]
    removed: Sequence[AnyPath]
    complete: bool


class Notes(Struct, frozen=True):
    """A run's notes, oldest first. `damaged` counts the lines that could not be read."""

    interval: str
    notes: list[Kept]
    damaged: int = 0
    overflowed: bool = False


def adding(workspace: str, interval: str, kind: Kind | None, said: Mapping[str, Any]) -> Call[Noted]:
    if unknown := said.keys() - Said.__optional_keys__:
        raise WrongCall(f"a note has no '{min(unknown)[:100]}': it can have kind, {', '.join(Said.__annotations__)}")
    note: dict[str, Any] = {**labels.from_environment(), **said}
    given, wrote, removed = note.pop("input", None), note.pop("wrote", ()), note.pop("removed", ())
    if isinstance(wrote, str | bytes | os.PathLike) or isinstance(removed, str | bytes | os.PathLike):
        raise WrongCall("wrote and removed each take a list of paths")

    def place(path: AnyPath) -> str:
        return os.path.normpath(os.path.join(workspace, spelled(path)))

    try:
        digests = wrote if isinstance(wrote, Mapping) else dict.fromkeys(wrote)
        files = [{"path": place(path), "sha256": sha256} for path, sha256 in digests.items()]
        files += [{"path": place(path), "removed": True} for path in removed]
        for name in {"space", "hypotheses"} & note.keys():
            remaining, initial = note[name] if isinstance(note[name], list | tuple) else (note[name], None)
            note[name] = None if remaining is None else {"remaining": remaining, "initial": initial}
        implied = "tool-call" if note.get("tool") else "files" if files or note.get("complete") else "remark"
        body = {"note": {"kind": kind or implied, "files": files, **note}, "input": given}
        request = AddNote(Raw(msgspec.json.encode(body | {"workspace": workspace, "interval": interval})))
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(error) from None
    # What is too large or too deep even for a frame must never reach a run's socket, which would record it.
    request.submitted()
    return Call(request, Noted)


class Listing:
    """`call` fetches the notes, and `notes` reads them."""

    def __init__(self, path: AnyPath, interval: str) -> None:
        self._stored = bytearray()
        self.call = Call(AskNotes(absolute(path), interval), Noted, sink=self._stored.extend)

    def notes(self, noted: Noted) -> Notes:
        notes, damaged = [], 0
        for line in filter(bytearray.strip, self._stored.split(b"\n")):
            try:
                notes.append(_decode(line))
            except (ValueError, RecursionError):
                damaged += 1
        return Notes(noted.interval, notes, damaged, noted.overflowed)
