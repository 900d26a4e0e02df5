"""Making a `Concealed`, and opening its envelope. Most commands do neither, so HPKE is loaded late."""

import secrets
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING

from journal.canonical import encode
from journal.disclosure import Concealed, Envelope, Recipient
from journal.receipts.spelling import base64url, from_base64url, prefixed_hash

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hpke import Suite

# Text only, which keeps them in the subset whose canonical bytes are RFC 8785's.
Parameters = Mapping[str, str | Sequence[str]]

_ENCAPSULATED_BYTES = 32


def conceal(parameters: Parameters, forensic_key: bytes | None) -> Concealed:
    """`forensic_key` is a raw X25519 public key. The salt exists only inside the envelope."""
    plain = encode({**parameters, "salt": secrets.token_hex(32)})
    return Concealed(sha256(plain).hexdigest(), _encrypted(plain, forensic_key) if forensic_key else None)


def _suite() -> "Suite":
    from cryptography.hazmat.primitives import hpke

    return hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def _encrypted(plain: bytes, public: bytes) -> Envelope:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    message = _suite().encrypt(plain, X25519PublicKey.from_public_bytes(public))
    recipient = Recipient(prefixed_hash(public), base64url(message[:_ENCAPSULATED_BYTES]))
    return Envelope("1", "hpke-x25519-hkdf-sha256-aes-256-gcm", (recipient,), base64url(message[_ENCAPSULATED_BYTES:]))


def decrypted(envelope: Envelope, private: bytes) -> bytes | None:
    """None if it is for another key, or was altered."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    try:
        message = from_base64url(envelope.recipients[0].enc) + from_base64url(envelope.ct)
        return _suite().decrypt(message, X25519PrivateKey.from_private_bytes(private))
    except (InvalidTag, ValueError):
        return None
