"""What a consumer can learn from a proof file, or from a log that was published as static files."""

import os
from collections.abc import Collection, Iterable
from hashlib import sha256
from pathlib import Path

import msgspec

from journal.errors import BadEvidence, Undecidable
from journal.files import read_json
from journal.log import merkle, tiles
from journal.log.checkpoint import Checkpoint, open_checkpoint, read_checkpoint
from journal.log.handover import TrustedKeys
from journal.log.heads import Consistency, Handover, Handovers, HeadProof, LogProof, Trust, unhex

_MAX_FILE_BYTES = 1 << 20
_FETCH_SECONDS = 15


def _opened(note: str, handovers: tuple[Handover, ...], trust: Trust) -> Checkpoint:
    checkpoint, _ = read_checkpoint(note)
    open_checkpoint(note, trust.origin, TrustedKeys(trust, handovers).for_checkpoint(checkpoint.size))
    return checkpoint


def _is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _fetch(url: str, what: str) -> bytes | None:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=_FETCH_SECONDS) as file:
            data: bytes = file.read(_MAX_FILE_BYTES)
            return data
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, FileNotFoundError) or (isinstance(error, HTTPError) and error.code == 404):
            return None
        raise Undecidable(f"{what} cannot be read: {cause}") from None


class PublishedLog:
    """`source` is a folder or an address. Opening it checks its checkpoint's signature."""

    def __init__(self, source: str, trust: Trust) -> None:
        self._source = source
        try:
            handovers = msgspec.json.decode(self._fetch(tiles.HANDOVERS) or b"[]", type=Handovers)
        except ValueError as error:
            raise BadEvidence(f"the published handovers are malformed: {error}") from None
        if (note := self._fetch(tiles.CHECKPOINT)) is None:
            raise self._lacks(tiles.CHECKPOINT)
        self.head = _opened(note.decode(errors="replace"), handovers, trust)
        self._tiles = tiles.TiledLog(self._fetch, self.head.size)

    def _lacks(self, path: object) -> Undecidable:
        return Undecidable(f"the published log lacks its file {path}")

    def _fetch(self, path: str) -> bytes | None:
        base = self._source.rstrip("/") if _is_address(self._source) else Path(self._source).absolute().as_uri()
        return _fetch(f"{base}/{path}", "the published log")

    def consistency(self, size: int) -> Consistency:
        try:
            root = merkle.root_of(merkle.peaks(self._tiles.subtree, 0, size))
            path = merkle.prove_consistency(self._tiles.subtree, size, self.head.size)
        except FileNotFoundError as missing:
            raise self._lacks(missing) from None
        return Consistency(size, root.hex(), tuple(node.hex() for node in path))

    def entries(self) -> Iterable[bytes]:
        try:
            yield from self._tiles.entries()
        except FileNotFoundError as missing:
            raise self._lacks(missing) from None


def proven_roots(source: str, trust: Trust, sizes: Collection[int]) -> dict[int, str]:
    """The roots that one signed log had at those of `sizes` that `source` covers."""
    if _is_address(source) or os.path.isdir(source):
        log = PublishedLog(source, trust)
        head, older = log.head, tuple(log.consistency(size) for size in sizes if 0 < size <= log.head.size)
    else:
        proof = read_json(source, HeadProof, "proof")
        head, older = _opened(proof.checkpoint, proof.handovers, trust), proof.since
    for each in older:
        if not merkle.check_consistency(each.size, bytes.fromhex(each.root), head.size, head.root, unhex(each.path)):
            raise BadEvidence(f"the proof that the log of size {head.size} extends its size {each.size} is not valid")
    return {0: merkle.EMPTY_ROOT.hex(), head.size: head.root.hex()} | {each.size: each.root for each in older}


def heads_agree(proof: LogProof, trust: Trust, source: str | None) -> bool | None:
    """Whether a verified bundle and the pinned head show one log. `source` helps where they lie too far apart."""
    agrees, heads = proof.agrees_with(trust.head), (proof.head, trust.head)
    if agrees is not None or not source:
        return agrees
    roots = proven_roots(source, trust, [head.size for head in heads])
    fits = [roots[head.size] == head.root for head in heads if head.size in roots]
    return all(fits) if len(fits) == len(heads) or not all(fits) else None


def too_far_apart(proof: LogProof, trust: Trust) -> str:
    theirs, ours = proof.head.size, trust.head.size
    again = f"export it again with --since {ours}, or " if ours < theirs else ""
    return (
        f"the bundle's log head (size {theirs}) is too far from the pinned one (size {ours}) to compare them: "
        f"{again}give --proof a published log that has both, or the output of `observer proof {ours} {theirs}`"
    )


class WitnessedHead(msgspec.Struct, frozen=True):
    witness: str
    # The witness's own, in seconds since 1970.
    time: int
    size: int
    root: str


def witnessed_heads(source: str, trust: Trust) -> list[WitnessedHead]:
    """One for each pinned witness that cosigned it. `source` is a witness's address, or a file with its checkpoint."""
    if _is_address(source):
        url = f"{source.rstrip('/')}/{sha256(trust.origin.encode()).hexdigest()}/checkpoint"
        if (note := _fetch(url, "the witness's checkpoint")) is None:
            raise Undecidable(f"the witness serves no checkpoint of {trust.origin}")
    else:
        with open(source, "rb") as file:
            note = file.read(_MAX_FILE_BYTES)
    # The log's own signature is not asked for: it may be by a key whose handover the published log hides.
    checkpoint, lines = read_checkpoint(note.decode(errors="replace"))
    if checkpoint.origin != trust.origin:
        raise BadEvidence(f"the witness's checkpoint is of the log {checkpoint.origin}, not of {trust.origin}")
    heads = [
        WitnessedHead(witness.note_key.name, made[0], checkpoint.size, checkpoint.root.hex())
        for witness in trust.witnesses
        if (made := checkpoint.cosignature_in(lines, witness.note_key))
    ]
    if not heads:
        raise Undecidable("no pinned witness has cosigned the checkpoint from --witness, so it shows nothing")
    return heads
