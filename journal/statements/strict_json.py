"""Anyone's JSON, read as I-JSON (RFC 7493), so that no two readers can see different values in the same bytes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import msgspec

from journal.errors import BadEvidence

T = TypeVar("T")

MAX_DEPTH = 128
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


class Malformed(BadEvidence):
    """It breaks the format, whoever signed it."""


class Invalid(BadEvidence):
    """It is well-formed, and a signature or a claim in it does not hold."""


def parse(data: bytes, what: str) -> Any:
    with _reading(what):
        return _checked(
            json.loads(
                data.decode(),
                object_pairs_hook=without_repeats,
                parse_int=lambda text: int(_safe_number(text)),
                parse_float=_safe_number,
                parse_constant=_no_constant,
            )
        )


def parse_all(data: bytes, what: str) -> Iterator[Any]:
    """Values that follow one another. Their numbers may be of any size, so whoever hashes one must check it."""
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_constant=_no_constant)
    with _reading(what):
        text, end = data.decode(), 0
        while start := _NOT_SPACE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            yield _checked(value)


def _checked(value: T) -> T:
    _check_depth(value)
    # Half of a surrogate pair can be parsed, but not encoded.
    msgspec.json.encode(value)
    return value


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise Malformed(f"{what} is not UTF-8 text, or holds half of a surrogate pair") from None
    except RecursionError:
        raise Malformed(f"{what} is not I-JSON: {_TOO_DEEP}") from None
    except ValueError as error:
        raise Malformed(f"{what} is not I-JSON: {error}") from None


def shaped(value: object, schema: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise Malformed(f"{what}: {error}") from None


def without_repeats(members: list[tuple[str, object]]) -> dict[str, object]:
    found = dict(members)
    if len(found) < len(members):
        raise ValueError("an object has a member twice")
    return found


def _safe_number(text: str) -> float:
    if abs(number := float(text)) >= 2**53:
        raise ValueError(f"the number {text[:40]} is too large to be read exactly")
    return number


def _no_constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a number")


def _check_depth(value: object) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [each.values() if isinstance(each, dict) else each for each in level if type(each) in (dict, list)]
        if not containers:
            return
        level = [inner for container in containers for inner in container]
    raise ValueError(_TOO_DEEP)
