"""From the bytes of anyone's receipts to those that their signatures and links cover."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import rfc8785
from msgspec.structs import replace

from journal.canonical import encode
from journal.disclosure import Envelope
from journal.receipts.shapes import Receipt, Subject
from journal.statements.strict_json import Malformed, parse_all, shaped

_decode = msgspec.json.Decoder(Receipt).decode


class Read(NamedTuple):
    receipt: Receipt
    signed: bytes
    linked: bytes


def receipts_in(documents: Iterable[bytes]) -> Iterator[Read]:
    """Each document holds receipts, or arrays of them."""
    for document in documents:
        if read := _if_canonical(document.rstrip()):
            yield read
            continue
        for value in parse_all(document, "it"):
            yield from map(_normalized, value if isinstance(value, list) else [value])


def _if_canonical(data: bytes) -> Read | None:
    """The short way, for a receipt whose types keep it in the subset where sorted keys give RFC 8785."""
    with suppress(ValueError, RecursionError):
        receipt = _decode(data)
        is_open = receipt.issuer.runtime is not None or receipt.subject.action.parameters_disclosure is not None
        if not is_open and encode(receipt) == data:
            signed = encode(replace(receipt, proof=None))
            return Read(receipt, signed, signed)
    return None


def _normalized(value: Any) -> Read:
    """The format signs a receipt without its nulls, so a null must be a known member's, or it could be added."""
    with suppress(TypeError, KeyError, AttributeError):
        value["credentialSubject"]["chain"].setdefault("previous_receipt_hash", None)
    receipt = shaped(value, Receipt, "it is no receipt")
    subject, disclosure = value["credentialSubject"], receipt.subject.action.parameters_disclosure
    if any(subject[name] is None for name in subject.keys() - Subject.__struct_encode_fields__):
        raise Malformed("its subject has an unknown member that is null, which no signature covers")
    if disclosure and not all(isinstance(each, str) for each in disclosure.values()):
        shaped(disclosure, Envelope, "its disclosure is no envelope")
    bare = _without_nulls(value)
    bare.pop("proof", None)
    bare["credentialSubject"]["chain"].setdefault("previous_receipt_hash", None)
    signed = linked = _canonical(bare)
    # obsigna signs the nulls that lie deeper in `runtime`, and leaves them out of the link.
    runtime = {name: each for name, each in (receipt.issuer.runtime or {}).items() if each is not None}
    if runtime != bare["issuer"].get("runtime", {}):
        signed = _canonical(bare | {"issuer": bare["issuer"] | {"runtime": runtime}})
    return Read(receipt, signed, linked)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _canonical(value: Any) -> bytes:
    try:
        return rfc8785.dumps(value)
    except rfc8785.CanonicalizationError as error:
        raise Malformed(f"it has no canonical form: {error}") from None
