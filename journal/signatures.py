"""Ed25519 keys, and documents that are signed under a domain."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Literal

import msgspec
from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from journal.canonical import Document, Identifier, Signature, digest, domain, encode
from journal.errors import BadEvidence
from journal.grants import Grant, SignedGrant

SIGNATURE_BYTES = 64

Kind = Literal["commit", "commitment", "seal"]


class Signed(Document, frozen=True):
    """`body` keeps the bytes as they were received."""

    body: msgspec.Raw
    key: Identifier
    signature: Signature

    def digest(self, kind: Kind) -> str:
        return digest(kind, bytes(self.body))


def key_id(public: bytes) -> str:
    return sha256(public).hexdigest()[:32]


class Signer:
    def __init__(self, seed: bytes) -> None:
        self.public, self._secret = crypto_sign_seed_keypair(seed)
        self.id = key_id(self.public)

    def sign_bytes(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:SIGNATURE_BYTES]

    def sign(self, kind: Kind, document: Document) -> Signed:
        body = encode(document)
        return Signed(msgspec.Raw(body), self.id, self.sign_bytes(domain(kind) + body).hex())

    def sign_grant(self, grant: Grant) -> SignedGrant:
        return SignedGrant(grant, self.id, self.sign_bytes(domain("grant") + encode(grant)).hex())


class Keyring:
    """The key that signs now, and the public halves of all that ever did."""

    def __init__(self, signer: Signer, earlier: Iterable[bytes] = ()) -> None:
        self.known = {key_id(public): public for public in earlier}
        self.switch_to(signer)

    def switch_to(self, signer: Signer) -> None:
        self.known = self.known | {signer.id: signer.public}
        self.signer = signer


def is_signed_by(public: bytes, message: bytes, signature: bytes) -> bool:
    try:
        return len(signature) == SIGNATURE_BYTES and crypto_sign_open(signature + message, public) == message
    except BadSignatureError:
        return False


def is_authentic(signed: SignedGrant, keys: Mapping[str, bytes]) -> bool:
    """People save a grant as any JSON, so its canonical bytes are what counts."""
    message = domain("grant") + encode(signed.grant)
    return signed.key in keys and is_signed_by(keys[signed.key], message, bytes.fromhex(signed.signature))


def open_signed(kind: Kind, signed: Signed, keys: Mapping[str, bytes]) -> bytes:
    """The body, if one of `keys` signed it as this kind of document."""
    if signed.key not in keys:
        raise BadEvidence(f"the {kind} is signed by key {signed.key}, but the trusted keys are: {', '.join(keys)}")
    body = bytes(signed.body)
    if not is_signed_by(keys[signed.key], domain(kind) + body, bytes.fromhex(signed.signature)):
        raise BadEvidence(f"the {kind}'s signature is not valid")
    return body
