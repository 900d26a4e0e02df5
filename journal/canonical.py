"""Canonical bytes and domain-separated hashes.

Sorted-key JSON equals RFC 8785 only for ASCII keys and safe integers. Documents keep to that subset by their types:
keys are field names, and every number is a `Count`.
"""

from functools import cache
from hashlib import sha256
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from journal.errors import BadEvidence

Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Identifier = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Signature = Annotated[str, Meta(pattern=r"\A[0-9a-f]{128}\Z")]
# Fixed width, so that times compare as strings.
Time = Annotated[str, Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z\Z")]

# How much of an id people are shown.
SHORT_ID = 12

T = TypeVar("T")


class Document(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Something that is hashed or signed. Defaults are left out, so a new optional field changes no old bytes."""


encode = msgspec.json.Encoder(order="sorted").encode


@cache
def _decoder(schema: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(schema)


def decode(data: bytes, schema: type[T], what: str) -> T:
    """Read canonical bytes. Any other spelling, a repeated key included, is refused."""
    try:
        value: T = _decoder(schema).decode(data)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadEvidence(f"{what} is malformed: {error}") from None
    if encode(value) != data:
        raise BadEvidence(f"{what} is not in canonical form")
    return value


@cache
def domain(name: str) -> bytes:
    """The prefix that keeps the hashes and signatures of one kind of thing apart from all others."""
    return b"observer/1/%s\0" % name.encode()


def digest(name: str, data: bytes) -> str:
    return sha256(domain(name) + data).hexdigest()


def in_seconds(time: str) -> str:
    return f"{time[:19]}Z"
