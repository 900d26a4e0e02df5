"""The signing key on disk, and public keys for other tools."""

from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from journal.errors import Damaged
from journal.signatures import Signer
from journal.storage import durable


def create_key(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    durable.replace_file(path, pem)


def load_key(path: Path, *, check_mode: bool = True) -> Signer:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except FileNotFoundError:
        raise Damaged(f"the key {path} is missing: restore it from a backup") from None
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise Damaged(f"{path} is not an unencrypted Ed25519 key in PEM form: restore it from a backup")
    if check_mode and path.stat().st_mode & 0o077:
        raise Damaged(f"other users can read the key {path}: if none has, run chmod 600 on it")
    return Signer(key.private_bytes_raw())


def public_pem(public: bytes) -> str:
    key = Ed25519PublicKey.from_public_bytes(public)
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
