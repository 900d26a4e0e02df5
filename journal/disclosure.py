"""What may hold a secret enters evidence only as a salted digest and, for one forensic key, encrypted."""

from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Digest, Document

Base64Url = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]+\Z")]


class Recipient(Document, frozen=True):
    kid: str
    enc: Base64Url


class Envelope(Document, frozen=True):
    """As Agent Receipts spells a disclosure."""

    v: Literal["1"]
    alg: Literal["hpke-x25519-hkdf-sha256-aes-256-gcm"]
    recipients: tuple[Recipient]
    ct: Base64Url


class Concealed(Document, frozen=True):
    """`digest` is the plain SHA-256 of the canonical parameters, among which is a random `salt`."""

    digest: Digest
    envelope: Envelope | None = None
