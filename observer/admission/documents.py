"""The consumer's own files: trust, declarations and policies."""

from collections.abc import Callable
from typing import Literal, TypeVar

import msgspec

from journal.authority import Declared
from journal.canonical import Count, Digest, Document, digest, encode
from journal.errors import WrongCall
from journal.records import GapReason
from observer.admission.constraints import Constraints

T = TypeVar("T")

MAX_FILE_BYTES = 1 << 20


class DeclaredHead(Document, frozen=True):
    origin: str
    size: Count
    root: Digest


class Declaration(Document, frozen=True):
    version: Literal[1]
    nonce: Digest
    head: DeclaredHead
    constraints: Constraints

    @property
    def reference(self) -> Declared:
        """What an authority holds of it. Only its meaning counts, not how its file was saved."""
        return Declared(digest("declaration", encode(self)), self.head.size)


class AdmissionPolicy(Document, frozen=True):
    authority: Constraints = Constraints()
    accept_gaps: tuple[GapReason, ...] = ("git-index-refresh",)
    accept_incomplete: bool = False
    accept_unconfined: bool = False
    accept_other_actors: bool = False
    accept_open_network: bool = False


def read_json(path: str, schema: type[T], what: str) -> T:
    return _read(path, what, lambda text: msgspec.json.decode(text, type=schema))


def read_toml(path: str, schema: type[T], what: str) -> T:
    return _read(path, what, lambda text: msgspec.toml.decode(text, type=schema))


def _read(path: str, what: str, parse: Callable[[str], T]) -> T:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise WrongCall(f"the {what} {path} is larger than {MAX_FILE_BYTES} bytes")
        return parse(text)
    except OSError as error:
        raise WrongCall(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise WrongCall(f"the {what} {path} is not UTF-8 text: save it as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise WrongCall(f"{path} is not a valid {what}: {error}") from None
