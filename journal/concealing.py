"""Making a `Concealed`."""

import secrets
from base64 import urlsafe_b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256

from journal.canonical import encode
from journal.disclosure import Concealed, Envelope, Recipient

# Text only, which keeps them in the subset whose canonical bytes are RFC 8785's.
Parameters = Mapping[str, str | Sequence[str]]

_ENCAPSULATED_BYTES = 32


def conceal(parameters: Parameters, forensic_key: bytes | None) -> Concealed:
    """`forensic_key` is a raw X25519 public key. The salt exists only inside the envelope."""
    plain = encode({**parameters, "salt": secrets.token_hex(32)})
    return Concealed(sha256(plain).hexdigest(), _encrypted(plain, forensic_key) if forensic_key else None)


def _encrypted(plain: bytes, public: bytes) -> Envelope:
    from cryptography.hazmat.primitives import hpke
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
    message = suite.encrypt(plain, X25519PublicKey.from_public_bytes(public))
    enc, ct = (
        urlsafe_b64encode(part).rstrip(b"=").decode()
        for part in (message[:_ENCAPSULATED_BYTES], message[_ENCAPSULATED_BYTES:])
    )
    return Envelope(
        "1", "hpke-x25519-hkdf-sha256-aes-256-gcm", (Recipient(f"sha256:{sha256(public).hexdigest()}", enc),), ct
    )
