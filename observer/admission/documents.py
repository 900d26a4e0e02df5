"""The consumer's own files: trust, declarations and policies."""

from typing import Literal

from journal.authority import Declared, Lifetime, Patterns
from journal.canonical import Count, Digest, Document, digest, encode
from journal.constraints import Constraints, check_scope
from journal.errors import WrongCall
from journal.records import GapReason
from journal.rules import Globs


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
    principals: tuple[Count, ...] | None = None
    custody: Literal["any", "separate"] = "any"
    # Seconds since the seal.
    max_age: Lifetime | None = None
    # These two are about what the records changed, whatever the authority allowed.
    scope: Patterns | None = None
    forbidden: Patterns = ()
    # The agents' checkouts convert line ends where no attribute says whether to.
    autocrlf: bool = False
    # How many of the pinned witnesses must have cosigned (default: the pinned quorum), and how many independent ones.
    witness_quorum: Count | None = None
    independent_witnesses: Count = 0
    accept_gaps: tuple[GapReason, ...] = ("git-index-refresh",)
    accept_incomplete: bool = False
    accept_unconfined: bool = False
    accept_other_actors: bool | tuple[str, ...] = False
    accept_open_network: bool = False
    accept_foreign_declarations: bool = False

    def __post_init__(self) -> None:
        check_scope(self.scope)
        try:
            Globs(self.forbidden)
        except WrongCall as error:
            raise ValueError(f"in `forbidden`, {error}") from None
