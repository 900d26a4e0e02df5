"""What `run`'s options come to. `declare` takes the same ones."""

import hashlib
import os
import shutil
from argparse import Namespace

from journal.errors import WrongCall
from observer.admission.documents import Declaration, read_json
from observer.client.places import absolute


def declaration_of(arguments: Namespace) -> Declaration | None:
    return read_json(arguments.declaration, Declaration, "declaration") if arguments.declaration else None


def command_of(arguments: Namespace) -> list[str]:
    command: list[str] = arguments.command
    return command[1:] if command[:1] == ["--"] else command


def find_executable(name: str, folder: str) -> tuple[str, str]:
    """Its path and its SHA-256."""
    path = shutil.which(os.path.join(folder, name) if "/" in name else name)
    if path is None:
        raise WrongCall(f"'{name}' is not an executable file" if "/" in name else f"'{name}' is not on the PATH")
    with open(path, "rb") as file:
        return os.path.abspath(path), hashlib.file_digest(file, "sha256").hexdigest()


def read_paths_of(arguments: Namespace) -> tuple[str, ...]:
    return tuple(sorted({absolute(path) for path in arguments.read or ()}))


def variable_names_of(arguments: Namespace) -> tuple[str, ...]:
    return tuple(sorted({setting.partition("=")[0] for setting in arguments.env or ()}))


def variables_of(arguments: Namespace) -> dict[str, str]:
    variables = {}
    for setting in arguments.env or ():
        name, is_set, value = setting.partition("=")
        if not name or not (is_set or name in os.environ):
            raise WrongCall(f"--env {setting}: that variable is not set")
        variables[name] = value if is_set else os.environ[name]
    return variables
