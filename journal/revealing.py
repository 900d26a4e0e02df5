"""Finding concealed values in any JSON, and opening them with the forensic private key."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec

from journal.concealing import decrypted
from journal.disclosure import Envelope
from journal.errors import BadEvidence
from journal.forensic_keys import public_half
from journal.receipts.spelling import prefixed_hash
from journal.statements.strict_json import parse_all, shaped

State = Literal["opened", "no-envelope", "other-key", "damaged", "mismatch", "no-digest"]

_DIGEST = re.compile("[0-9a-f]{64}")


class Found(NamedTuple):
    """As it stands in the file. `place` is a path such as jq's."""

    place: str
    digest: object
    envelope: object


class Revealed(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only what matches its digest has `parameters`."""

    place: str
    state: State
    digest: str | None = None
    parameters: dict[str, Any] | None = None
    problem: str | None = None


def concealed_in(value: Any, place: str = "") -> Iterator[Found]:
    """Observer's own `{digest, envelope}`, and a receipt's hash and disclosure of its parameters or its response."""
    if isinstance(value, list):
        for number, each in enumerate(value):
            yield from concealed_in(each, f"{place}[{number}]")
    elif isinstance(value, dict):
        digest = value.get("digest")
        if value.keys() <= {"digest", "envelope"} and (value.get("envelope") or _is_digest(digest)):
            yield Found(place or ".", digest, value.get("envelope"))
            return
        for name in ("parameters", "response"):
            digest, envelope = value.get(f"{name}_hash"), value.get(f"{name}_disclosure")
            if digest or envelope:
                bare = digest.removeprefix("sha256:") if isinstance(digest, str) else digest
                yield Found(f"{place}.{name}_disclosure", bare, envelope)
        for name, each in value.items():
            if isinstance(each, dict | list):
                yield from concealed_in(each, f"{place}.{name}")


def _is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(_DIGEST.fullmatch(value))


def reveal(found: Found, private: bytes) -> Revealed:
    digest = str(found.digest) if _is_digest(found.digest) else None

    def shut(state: State, problem: str) -> Revealed:
        return Revealed(found.place, state, digest, problem=problem)

    if found.envelope is None:
        return shut("no-envelope", "it has a digest and no envelope: no forensic key was configured for it")
    if digest is None:
        return shut("no-digest", "it has no SHA-256 digest to check its envelope against")
    try:
        envelope = shaped(found.envelope, Envelope, "its envelope is malformed")
        plain = decrypted(envelope, private)
        if plain is None:
            return shut(*_why_shut(envelope.recipients[0].kid, private))
        if sha256(plain).hexdigest() != digest:
            return shut("mismatch", "its envelope holds something else than its digest stands for")
        (parameters,) = shaped([*parse_all(plain, "its content")], tuple[dict[str, Any]], "its content is no object")
    except BadEvidence as error:
        return shut("damaged", str(error))
    return Revealed(found.place, "opened", digest, parameters)


def _why_shut(kid: str, private: bytes) -> tuple[State, str]:
    own = prefixed_hash(public_half(private))
    if kid == own:
        return "damaged", "its envelope is for this key, and was altered"
    if kid == prefixed_hash(private):
        return "other-key", "the key given is the public one: only the private one opens anything"
    return "other-key", f"wrong key: it is encrypted for {kid[:200]}, and the key given is {own}"
