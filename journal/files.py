"""Reading the files that people write or pass around."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from journal.errors import WrongCall

T = TypeVar("T")

MAX_FILE_BYTES = 1 << 20


def read_json(path: str, schema: type[T], what: str) -> T:
    return read_with(path, what, lambda text: msgspec.json.decode(text, type=schema))


def read_toml(path: str, schema: type[T], what: str) -> T:
    return read_with(path, what, lambda text: msgspec.toml.decode(text, type=schema))


def read_with(path: str, what: str, parse: Callable[[str], T]) -> T:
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
    except (ValueError, RecursionError) as error:
        raise WrongCall(f"{path} is not a valid {what}: {error}") from None
