"""Checkpoints, and witnesses' cosignatures on them, as C2SP defines both."""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import NamedTuple

from journal.errors import BadEvidence
from journal.log.merkle import HASH_BYTES
from journal.log.notes import COSIGNING, PLAIN, NoteKey, from_base64, split_note
from journal.signatures import Signer, is_signed_by

_TEXT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,17})\n([^\n]+)\n((?:[^\n]+\n)*)")
_TIME_BYTES = 8
# The year 9999, beyond which no clock is believed.
_LATEST_SECOND = 253_402_300_799


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes
    # Further lines, which other people's logs may have.
    extensions: str = ""

    @classmethod
    def parse(cls, text: str) -> "Checkpoint":
        match = _TEXT.fullmatch(text)
        if not match or len(root := from_base64(match[3])) != HASH_BYTES:
            raise ValueError("its text is not an origin, a size and a root")
        return cls(match[1], int(match[2]), root, match[4])

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n{self.extensions}"

    def is_signed_in(self, lines: str, keys: Iterable[NoteKey]) -> bool:
        """Signatures by unknown keys are passed over. A bad one by a known key sinks them all."""
        message = self.text.encode()
        verdicts = [is_signed_by(key.public, message, made) for key in keys for made in key.signatures_in(lines)]
        return bool(verdicts) and all(verdicts)

    def _cosigned_bytes(self, second: int) -> bytes:
        return f"cosignature/v1\ntime {second}\n{self.text}".encode()

    def cosign(self, signer: Signer, name: str, second: int) -> str:
        signature = second.to_bytes(_TIME_BYTES) + signer.sign_bytes(self._cosigned_bytes(second))
        return NoteKey(name, COSIGNING, signer.public).line(signature)

    def cosignature_in(self, lines: str, witness: NoteKey) -> tuple[int, str] | None:
        """When that witness cosigned it, and its line."""
        try:
            signatures = witness.signatures_in(lines)
        except ValueError as error:
            raise BadEvidence(f"the cosignatures are malformed: {error}") from None
        for made in signatures:
            second = int.from_bytes(made[:_TIME_BYTES])
            if second > _LATEST_SECOND or not is_signed_by(
                witness.public, self._cosigned_bytes(second), made[_TIME_BYTES:]
            ):
                raise BadEvidence(f"the cosignature of {witness.name} on size {self.size} is not valid")
        return (int.from_bytes(signatures[0][:_TIME_BYTES]), witness.line(signatures[0])) if signatures else None


def sign_checkpoint(signer: Signer, origin: str, size: int, root: bytes) -> str:
    text = Checkpoint(origin, size, root).text
    return f"{text}\n{NoteKey(origin, PLAIN, signer.public).line(signer.sign_bytes(text.encode()))}"


def read_checkpoint(note: str) -> tuple[Checkpoint, str]:
    """With its signature lines, which nobody has checked yet."""
    try:
        text, lines = split_note(note)
        return Checkpoint.parse(text), lines
    except ValueError as error:
        raise BadEvidence(f"the checkpoint is malformed: {error}") from None


def open_checkpoint(note: str, origin: str, keys: Iterable[bytes]) -> tuple[int, bytes]:
    """The size and root of a checkpoint that one of `keys` signed."""
    checkpoint, lines = read_checkpoint(note)
    if checkpoint.origin != origin:
        raise BadEvidence(f"the checkpoint is of the log {checkpoint.origin}, not of {origin}")
    if not checkpoint.is_signed_in(lines, (NoteKey(origin, PLAIN, public) for public in keys)):
        raise BadEvidence("the checkpoint has no valid signature by a trusted key")
    return checkpoint.size, checkpoint.root
