"""Option values as people type them."""

import re
from argparse import ArgumentTypeError

from journal.ops import ALL_OPERATIONS

_SIZES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_DURATIONS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _match(pattern: str, text: str, expected: str) -> re.Match[str]:
    match = re.fullmatch(pattern, text.strip().lower(), re.ASCII)
    if match is None:
        raise ArgumentTypeError(f"{text!r} is not {expected}")
    return match


def count(text: str) -> int:
    return int(_match(r"\d{1,15}", text, "a whole number")[0])


def size(text: str) -> int:
    number, unit = _match(r"(\d{1,15}) ?([kmgt]?)(?:i?b)?", text, "a size such as 4096, 64K or 2G").groups()
    return int(number) * _SIZES[unit]


def duration(text: str) -> int:
    number, unit = _match(r"(\d{1,9}) ?([smhd]?)", text, "a duration such as 90s, 30m, 8h or 2d").groups()
    return int(number) * _DURATIONS[unit]


def mode(text: str) -> int:
    return int(_match(r"(?:0o?)?([0-7]{3,4})", text, "an octal mode such as 644")[1], 8)


def sha256(text: str) -> str:
    return _match(r"[0-9a-f]{64}", text, "a SHA-256 of 64 hex digits")[0]


def expectation(text: str) -> str:
    return _match(r"[0-9a-f]{64}|absent", text, "a SHA-256 of 64 hex digits, or 'absent'")[0]


def operations(text: str) -> list[str]:
    operation = f"({'|'.join(ALL_OPERATIONS)})"
    _match(rf"{operation}(, ?{operation})*", text, f"a list out of {','.join(ALL_OPERATIONS)}")
    return [name.strip() for name in text.lower().split(",")]


def date(text: str) -> str:
    if not re.match(r"\s*\d{4}[/.-]", text):
        raise ArgumentTypeError(f"{text!r} is not a date such as 2027-01-31 or 2027-01-31T14:00")
    return time(text)


def time(text: str) -> str:
    from observer.cli.times import typed

    return typed(text)
