"""Heads of the log, the pins that a consumer keeps, and the proof that ties an interval to a head."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Count, Digest, Document, Identifier, Signature
from journal.log import merkle
from journal.log.notes import COSIGNING, NoteKey

RECENT_LEAVES = 128
MAX_CONSISTENCY_PROOFS = 16
MAX_HANDOVERS = 1000
MAX_WITNESSES = 100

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


class Witness(Document, frozen=True):
    """`key` is its verifier key."""

    key: str
    operator: str = ""

    @property
    def note_key(self) -> NoteKey:
        return NoteKey.parse(self.key, COSIGNING)


def check_witnesses(witnesses: Sequence[Witness], quorum: int) -> None:
    # A cosignature does not cover its maker's name, so one key under two names would count twice.
    if len({witness.note_key.public for witness in witnesses}) < len(witnesses):
        raise ValueError("two witnesses have the same key")
    if quorum > len(witnesses):
        raise ValueError(f"the quorum is {quorum}, and there are only {len(witnesses)} witnesses")


class Trust(Document, frozen=True):
    """What a consumer pins: the log's name, its public keys in hex, a head, and who witnesses it."""

    version: Literal[1]
    origin: str
    keys: Annotated[tuple[Digest, ...], Meta(min_length=1)]
    head: Head
    handovers: Handovers = ()
    # Who runs the broker.
    operator: str = ""
    witnesses: Annotated[tuple[Witness, ...], Meta(max_length=MAX_WITNESSES)] = ()
    # Left out, it is all of them.
    quorum: Count | None = None

    @property
    def needed(self) -> int:
        return len(self.witnesses) if self.quorum is None else self.quorum

    def __post_init__(self) -> None:
        check_witnesses(self.witnesses, self.needed)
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


class Cosigned(Consistency, frozen=True):
    """An older head, with witnesses' signature lines on its checkpoint."""

    signatures: str


Consistencies = Annotated[tuple[Consistency, ...], Meta(max_length=MAX_CONSISTENCY_PROOFS)]


class HeadProof(Document, frozen=True):
    """A checkpoint, and the older heads that it extends. Two heads that it both extends show one log."""

    version: Literal[1]
    checkpoint: str
    since: Consistencies = ()
    handovers: Handovers = ()


class LogProof(Document, frozen=True):
    checkpoint: str
    head: Head
    commitment: Inclusion
    seal: Inclusion
    since: Consistencies = ()
    handovers: Handovers = ()
    cosigned: Annotated[tuple[Cosigned, ...], Meta(max_length=2 * MAX_WITNESSES)] = ()

    def agrees_with(self, pinned: Head) -> bool | None:
        """Whether this verified proof and `pinned` show one log. None if they lie too far apart to tell."""
        older, newer = sorted((pinned, self.head), key=lambda head: head.size)
        root = newer.root_at(older.size)
        if root is None and older is pinned:
            root = next((proof.root for proof in self.since if proof.size == pinned.size), None)
        return None if root is None else root == older.root


def unhex(digests: tuple[str, ...]) -> list[bytes]:
    return [bytes.fromhex(digest) for digest in digests]
