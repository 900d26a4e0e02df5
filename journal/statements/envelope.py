"""An in-toto statement in a DSSE envelope, signed with Ed25519."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct, field

from journal.canonical import encode
from journal.signatures import Signer, is_signed_by, key_id
from journal.statements.strict_json import Invalid, Malformed, parse, shaped

P = TypeVar("P")

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
# Ed25519 takes its message in one piece, so signer and reader both hold a statement in memory.
MAX_STATEMENT_BYTES = 64 << 20
MAX_ENVELOPE_BYTES = 96 << 20
MAX_SIGNATURES = 16
# A multiple of three, so that the pieces' base64 can be joined.
_PIECE_BYTES = 3 << 18
_FROM_URL_SAFE = str.maketrans("-_", "+/")


class Part(Struct, frozen=True, rename="camel", gc=False):
    """A part of a statement. Readers skip members that they do not know, as in-toto asks."""


class Subject(Part, frozen=True):
    digest: dict[str, str]
    name: str = ""


class Statement(Struct, Generic[P], frozen=True, rename="camel"):
    type: str = field(name="_type")
    subject: list[Subject]
    predicate_type: str
    predicate: P


class _Signature(Part, frozen=True):
    sig: str


class _Envelope(Part, frozen=True):
    payload: str
    payload_type: str
    signatures: Annotated[list[_Signature], Meta(max_length=MAX_SIGNATURES)]


def plain_digest(value: object) -> str:
    """These formats hash canonical bytes under no domain."""
    return sha256(encode(value)).hexdigest()


def _signed_bytes(payload: bytes) -> bytes:
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def enveloped(payload: bytes, signer: Signer) -> Iterator[bytes]:
    """One line of JSON, in pieces."""
    signature = {"keyid": signer.id, "sig": signer.sign_bytes(_signed_bytes(payload))}
    yield b'{"payload":"'
    for start in range(0, len(payload), _PIECE_BYTES):
        yield b64encode(payload[start : start + _PIECE_BYTES])
    yield b'","payloadType":%s,"signatures":[%s]}\n' % (encode(PAYLOAD_TYPE), encode(signature))


class Received:
    """An envelope whose signature is not checked yet: the formats want their shape judged first."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_ENVELOPE_BYTES:
            raise Malformed(f"the envelope is over the limit of {MAX_ENVELOPE_BYTES >> 20} MiB")
        envelope = shaped(parse(data, "the envelope"), _Envelope, "the envelope")
        if envelope.payload_type != PAYLOAD_TYPE:
            raise Malformed(f"the payload's type should be {PAYLOAD_TYPE}, but is {envelope.payload_type}")
        self.payload = _from_base64(envelope.payload, "the payload")
        if len(self.payload) > MAX_STATEMENT_BYTES:
            raise Malformed(f"the statement is over the limit of {MAX_STATEMENT_BYTES >> 20} MiB")
        self._signatures = [_from_base64(each.sig, "a signature") for each in envelope.signatures]
        self.statement = shaped(parse(self.payload, "the statement"), Statement[Any], "the statement")
        if self.statement.type != STATEMENT_TYPE:
            raise Malformed(f"the statement's type should be {STATEMENT_TYPE}, but is {self.statement.type}")

    def predicate(self, expected_type: str) -> object:
        if (actual := self.statement.predicate_type) != expected_type:
            raise Malformed(f"the predicate's type should be {expected_type}, but is {actual}")
        return self.statement.predicate

    def signer_among(self, keys: Iterable[bytes]) -> str:
        """The id of the key that signed. The envelope's own key ids are unsigned hints, so they are not read."""
        message, tried = _signed_bytes(self.payload), []
        for public in keys:
            if any(is_signed_by(public, message, signature) for signature in self._signatures):
                return key_id(public)
            tried.append(key_id(public))
        raise Invalid(f"the envelope has no valid signature by a trusted key ({', '.join(tried)})")


def _from_base64(text: str, what: str) -> bytes:
    """DSSE allows both alphabets."""
    try:
        return b64decode(text.translate(_FROM_URL_SAFE) + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise Malformed(f"{what} is not base64") from None
