"""Checkpoints as C2SP signed notes, the form that witnesses take."""

from base64 import b64encode
from binascii import a2b_base64
from collections.abc import Iterable
from hashlib import sha256

from journal.errors import BadEvidence
from journal.signatures import Signer, is_signed_by

_ED25519 = b"\1"
_SIGNATURE_LINE = "\u2014 "


def _text(origin: str, size: int, root: bytes) -> str:
    return f"{origin}\n{size}\n{b64encode(root).decode()}\n"


def _key_hint(origin: str, public: bytes) -> bytes:
    return sha256(origin.encode() + b"\n" + _ED25519 + public).digest()[:4]


def sign_checkpoint(signer: Signer, origin: str, size: int, root: bytes) -> str:
    text = _text(origin, size, root)
    signature = _key_hint(origin, signer.public) + signer.sign_bytes(text.encode())
    return f"{text}\n{_SIGNATURE_LINE}{origin} {b64encode(signature).decode()}\n"


def open_checkpoint(note: str, origin: str, keys: Iterable[bytes]) -> tuple[int, bytes]:
    """The size and root of a checkpoint that one of `keys` signed. Signatures by unknown keys are passed over."""
    text, _, signature_lines = note.rpartition("\n\n")
    try:
        named_origin, size_text, root_text = text.split("\n")
        size, root = int(size_text), _decode(root_text)
        *lines, after_last_line = signature_lines.split("\n")
        signatures = [_parse_signature(line) for line in lines]
    except ValueError:
        raise BadEvidence("the checkpoint is malformed") from None
    if named_origin != origin:
        raise BadEvidence(f"the checkpoint is of the log {named_origin}, not of {origin}")
    if after_last_line or size < 0 or text + "\n" != _text(origin, size, root):
        raise BadEvidence("the checkpoint is malformed")
    verdicts = [
        is_signed_by(public, f"{text}\n".encode(), signature[4:])
        for public in keys
        for name, signature in signatures
        if (name, signature[:4]) == (origin, _key_hint(origin, public))
    ]
    if not verdicts or not all(verdicts):
        raise BadEvidence("the checkpoint has no valid signature by a trusted key")
    return size, root


def _parse_signature(line: str) -> tuple[str, bytes]:
    dash, name, signature = line.split(" ")
    if dash + " " != _SIGNATURE_LINE:
        raise ValueError(line)
    return name, _decode(signature)


def _decode(text: str) -> bytes:
    data = a2b_base64(text)
    if b64encode(data).decode() != text:
        raise ValueError(text)
    return data
