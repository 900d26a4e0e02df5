"""Heads of the log, the pins that a consumer keeps, and the proof that ties an interval to a head."""

from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Count, Digest, Document, Identifier, Signature
from journal.log import merkle

RECENT_LEAVES = 128
MAX_CONSISTENCY_PROOFS = 16
MAX_HANDOVERS = 1000

Hashes = Annotated[tuple[Digest, ...], Meta(max_length=RECENT_LEAVES)]


class Leaf(Document, frozen=True):
    """Its canonical bytes are a leaf of the log. They give away nothing about the workspace."""

    type: Literal["commitment", "seal", "handover"]
    # For a handover, the new key's id.
    interval: Identifier
    digest: Digest


class Head(Document, frozen=True):
    """The log at one size.

    With the hashes of its last leaves and the peaks before them, any recent size's root can be worked out. Two heads
    that lie close together can thus be compared without asking the broker for a proof.
    """

    size: Count
    root: Digest
    peaks: Hashes = ()
    recent: Hashes = ()

    def root_at(self, size: int) -> str | None:
        """The root that this log had at `size`, if this head shows it."""
        if size == 0:
            return merkle.EMPTY_ROOT.hex()
        start = self.size - len(self.recent)
        if not self.recent:
            return self.root if size == self.size else None
        if not 0 <= start <= size <= self.size or len(self.peaks) != start.bit_count():
            return None
        peaks = unhex(self.peaks)
        for index, leaf in enumerate(unhex(self.recent[: size - start]), start):
            merkle.push(peaks, index, leaf)
        return merkle.root_of(peaks).hex()

    @property
    def is_coherent(self) -> bool:
        return self.root_at(self.size) == self.root and (
            bool(self.size and self.recent) or not self.peaks + self.recent
        )


class Succession(Document, frozen=True):
    """From the leaf at `index` on, the public key `new` signs the log in place of `old`."""

    origin: str
    index: Count
    old: Digest
    new: Digest


class Handover(Document, frozen=True):
    body: Succession
    old_signature: Signature
    new_signature: Signature


Handovers = Annotated[tuple[Handover, ...], Meta(max_length=MAX_HANDOVERS)]


class Trust(Document, frozen=True):
    """What a consumer pins: the log's name, its public keys in hex, and a head."""

    version: Literal[1]
    origin: str
    keys: Annotated[tuple[Digest, ...], Meta(min_length=1)]
    head: Head
    handovers: Handovers = ()

    def __post_init__(self) -> None:
        if not self.head.is_coherent:
            raise ValueError("the head's hashes do not add up to its root")


class Inclusion(Document, frozen=True):
    index: Count
    path: Hashes


class Consistency(Document, frozen=True):
    """The proof that a head extends the older one of `size` and `root`."""

    size: Count
    root: Digest
    path: Hashes


class LogProof(Document, frozen=True):
    checkpoint: str
    head: Head
    commitment: Inclusion
    seal: Inclusion
    since: Annotated[tuple[Consistency, ...], Meta(max_length=MAX_CONSISTENCY_PROOFS)] = ()
    handovers: Handovers = ()

    def agrees_with(self, pinned: Head) -> bool | None:
        """Whether this verified proof and `pinned` show one log. None if they lie too far apart to tell."""
        older, newer = sorted((pinned, self.head), key=lambda head: head.size)
        root = newer.root_at(older.size)
        if root is None and older is pinned:
            root = next((proof.root for proof in self.since if proof.size == pinned.size), None)
        return None if root is None else root == older.root


def unhex(digests: tuple[str, ...]) -> list[bytes]:
    return [bytes.fromhex(digest) for digest in digests]
