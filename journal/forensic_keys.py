"""Forensic key files. Observer writes 32 raw bytes, as obsigna does, and also reads hex and PEM."""

import os
import re
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from nacl.bindings import crypto_core_ed25519_is_valid_point

from journal.errors import WrongCall
from journal.storage import durable

PUBLIC_SUFFIX = ".pub"
_KEY_BYTES, _MAX_FILE_BYTES = 32, 4096
_PRIME = 2**255 - 19


def public_half(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def create_pair(path: str) -> bytes:
    """Writes the private key to `path` and the public one, which it returns, beside it. Neither replaces a file."""
    for each in (path, path + PUBLIC_SUFFIX):
        if os.path.lexists(each):
            raise WrongCall(f"{each} exists already, and a key is never replaced: choose another name")
    drawn = X25519PrivateKey.generate().private_bytes_raw()
    # X25519 ignores the top bit of a private key, and no public key has it. So this one cannot pass for one.
    private = drawn[:-1] + bytes([drawn[-1] | 0x80])
    public = public_half(private)
    for each, key, mode in ((path, private, 0o600), (path + PUBLIC_SUFFIX, public, 0o644)):
        with open(os.open(each, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", buffering=0) as file:
            # The broker's user must be able to read the public one, whatever the umask.
            os.fchmod(file.fileno(), mode)
            durable.write_all(file.fileno(), key)
            durable.sync_data(file.fileno())
    durable.sync_names(Path(path).absolute().parent)
    return public


def read_private(path: str) -> bytes:
    key, is_private = _read(path)
    if is_private is False:
        raise WrongCall(f"{path} is a public key: only the private one opens anything")
    return key


def read_public(path: str) -> bytes:
    key, is_private = _read(path)
    if is_private or _is_private_half(key, path + PUBLIC_SUFFIX):
        raise WrongCall(f"{path} is a private key, which the broker must never hold: name the public one")
    if not _can_be_public(key):
        raise WrongCall(
            f"{path} is no X25519 public key. If it is the private key, which the broker must never hold, "
            "name the public one"
        )
    return key


def _is_private_half(key: bytes, public_path: str) -> bool:
    with suppress(WrongCall):
        return public_half(key) == _read(public_path)[0]
    return False


def _can_be_public(key: bytes) -> bool:
    """A public key lies in the curve's main subgroup, which libsodium tests in Edwards form. Few private keys do."""
    u = int.from_bytes(key, "little")
    if u >= _PRIME - 1:
        return False
    return crypto_core_ed25519_is_valid_point(((u - 1) * pow(u + 1, -1, _PRIME) % _PRIME).to_bytes(32, "little"))


def _read(path: str) -> tuple[bytes, bool | None]:
    """The raw key, and whether it is private where the file says so."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise WrongCall(f"cannot read the forensic key {path}: {error.strerror}") from None
    if len(data) == _KEY_BYTES:
        return data, None
    text = data.removeprefix(BOM_UTF8).strip()
    if re.fullmatch(rb"[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text.decode()), None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if b"PRIVATE KEY" not in text:
            if isinstance(public := serialization.load_pem_public_key(text), X25519PublicKey):
                return public.public_bytes_raw(), False
        elif isinstance(private := serialization.load_pem_private_key(text, None), X25519PrivateKey):
            return private.private_bytes_raw(), True
    raise WrongCall(f"{path} is no forensic key: that is X25519, as 32 raw bytes, 64 hex digits or unencrypted PEM")
