"""A bundle: lines of canonical JSON that can be written and verified as a stream.

In order: header, commitment, seal, log proof, a delegate's parent's commitment, nodes of the before-tree, records,
pieces of content. A run with several workspaces has all that once for each.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from journal.canonical import Count, Digest, Document, encode
from journal.errors import BadEvidence
from journal.log.heads import LogProof
from journal.records import Gap, Record
from journal.signatures import Signed
from journal.tree.nodes import StoredNode

VERSION = 1
MAX_LINE_BYTES = 64 << 20
MAX_BUNDLE_BYTES = 16 << 30
# The verifier holds these in memory.
MAX_NODES = 2_000_000
PIECE_BYTES = 1 << 20


class Header(Document, frozen=True):
    format: Literal["observer-bundle"]
    version: Count
    nodes: Count
    contents: Count


class Piece(Document, frozen=True):
    """Part of a content. Each content ends with an empty piece."""

    sha256: Digest
    data: bytes


def check_size(size: int = 0, nodes: int = 0) -> None:
    if size > MAX_BUNDLE_BYTES or nodes > MAX_NODES:
        limits = f"{MAX_BUNDLE_BYTES >> 30} GiB, and {MAX_NODES:,} nodes of the before-tree"
        raise BadEvidence(f"the bundle is over the limit of {limits}")


def write_bundle(
    commitment: Signed,
    seal: Signed,
    proof: LogProof,
    nodes: Sequence[StoredNode],
    records: Iterable[bytes],
    contents: Sequence[tuple[str, Iterable[bytes]]],
    parent: Signed | None = None,
) -> Iterator[bytes]:
    check_size(nodes=len(nodes))
    header = Header("observer-bundle", VERSION, len(nodes), len(contents))
    for document in (header, commitment, seal, proof, *([parent] if parent else []), *nodes):
        yield encode(document) + b"\n"
    for record in records:
        yield record + b"\n"
    for sha256, chunks in contents:
        for chunk in chunks:
            if chunk:
                yield encode(Piece(sha256, chunk)) + b"\n"
        yield encode(Piece(sha256, b"")) + b"\n"


def contents_named(record: Record) -> Iterator[str]:
    """The digests of the contents that a record writes, replaces or saves."""
    entries = [entry for change in record.changes for entry in (change.before, change.after)]
    if isinstance(record.event, Gap):
        entries.append(record.event.saved)
    return (entry.sha256 for entry in entries if entry and entry.sha256)
