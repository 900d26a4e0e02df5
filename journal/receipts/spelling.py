"""How Agent Receipts spells bytes and hashes."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import sha256


def base64url(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64url(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")


def prefixed_hash(data: bytes) -> str:
    """A link, or a key's fingerprint."""
    return f"sha256:{sha256(data).hexdigest()}"
