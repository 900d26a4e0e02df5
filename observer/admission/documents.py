"""The consumer's own files: trust, declarations and policies."""

from typing import Literal

from journal.authority import Declared
from journal.canonical import Count, Digest, Document, digest, encode
from journal.records import GapReason
from observer.admission.constraints import Constraints


class DeclaredHead(Document, frozen=True):
    origin: str
    size: Count
    root: Digest


class Declaration(Document, frozen=True):
    version: Literal[1]
    nonce: Digest
    head: DeclaredHead
    constraints: Constraints

    @property
    def reference(self) -> Declared:
        """What an authority holds of it. Only its meaning counts, not how its file was saved."""
        return Declared(digest("declaration", encode(self)), self.head.size)


class AdmissionPolicy(Document, frozen=True):
    authority: Constraints = Constraints()
    accept_gaps: tuple[GapReason, ...] = ("git-index-refresh",)
    accept_incomplete: bool = False
    accept_unconfined: bool = False
    accept_other_actors: bool = False
    accept_open_network: bool = False
