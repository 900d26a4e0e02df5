"""C2SP signed notes: a text, an empty line, and a line for each signature."""

import re
from base64 import b64encode
from binascii import a2b_base64
from hashlib import sha256
from typing import NamedTuple

# What a key's type byte says that it signs: a note's text, or that text with a time.
PLAIN, COSIGNING = 1, 4
MAX_SIGNATURES = 100
_KEY_BYTES = 32
_NAME = r"[^\s+\x00-\x1f]+"
_LINE = re.compile(rf"\u2014 ({_NAME}) ([A-Za-z0-9+/=]+)")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")


def from_base64(text: str) -> bytes:
    """Only its one true spelling. Raises `ValueError`, as all in this module does."""
    data = a2b_base64(text)
    if b64encode(data).decode() != text:
        raise ValueError("it is not plain base64")
    return data


class NoteKey(NamedTuple):
    name: str
    type: int
    public: bytes

    @classmethod
    def parse(cls, text: str, expected_type: int) -> "NoteKey":
        """From a verifier key. Its base64 may hold a plus too."""
        match = re.fullmatch(rf"({_NAME})\+([0-9a-fA-F]{{8}})\+(\S+)", text.strip())
        data = from_base64(match[3]) if match else b""
        if not match or len(data) != 1 + _KEY_BYTES or data[0] != expected_type:
            raise ValueError(f"'{text[:200]}' is not NAME+ID+KEY with an Ed25519 key of type {expected_type}")
        key = cls(match[1], data[0], data[1:])
        if key.hint.hex() != match[2].lower():
            raise ValueError(f"the id in '{text[:200]}' does not fit its name and key")
        return key

    @property
    def hint(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + bytes([self.type]) + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.hint.hex()}+{b64encode(bytes([self.type]) + self.public).decode()}"

    def line(self, signature: bytes) -> str:
        return f"\u2014 {self.name} {b64encode(self.hint + signature).decode()}\n"

    def signatures_in(self, lines: str) -> list[bytes]:
        """Those that claim to be by this key."""
        return [data[4:] for name, data in parse_signatures(lines) if (name, data[:4]) == (self.name, self.hint)]


def is_name(text: str) -> bool:
    return bool(re.fullmatch(_NAME, text))


def parse_signatures(lines: str) -> list[tuple[str, bytes]]:
    *each, rest = lines.split("\n")
    matches = [match for line in each[:MAX_SIGNATURES] if (match := _LINE.fullmatch(line))]
    if rest or not each or len(matches) != len(each):
        raise ValueError("its signature lines are malformed, or too many")
    return [(match[1], from_base64(match[2])) for match in matches]


def split_note(note: str) -> tuple[str, str]:
    """Its text with the final newline, and its signature lines."""
    text, separator, lines = note.rpartition("\n\n")
    if not separator or _CONTROL.search(note):
        raise ValueError("it is no signed note")
    parse_signatures(lines)
    return text + "\n", lines
