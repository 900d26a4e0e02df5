"""What the options that several commands share come to."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

import msgspec

from journal.errors import WrongCall
from observer.client.places import find_workspace

if TYPE_CHECKING:
    from journal.grants import SignedGrant
    from observer.admission.documents import Declaration
    from observer.runs.settings import Settings


def require_folder(arguments: Namespace) -> str:
    folder: str = os.path.realpath(arguments.folder)
    if not os.path.isdir(folder):
        raise WrongCall(f"{arguments.folder} is not a folder")
    return folder


def workspace_of(arguments: Namespace) -> str:
    # Its history can be read after the folder is gone.
    return find_workspace(os.path.realpath(arguments.folder))


def from_folder(arguments: Namespace, path: str) -> str:
    """A path that was typed in the current folder or in -C's."""
    if not path:
        raise WrongCall("a path cannot be empty")
    placed: str = os.path.normpath(os.path.join(os.path.realpath(arguments.folder), path))
    return placed


def settings_of(arguments: Namespace) -> "Settings":
    from observer.runs.settings import PATH_KEYS, Settings

    given = {key: value for key in Settings.__struct_fields__ if (value := getattr(arguments, key, None)) is not None}
    for key in PATH_KEYS & given.keys():
        given[key] = [from_folder(arguments, os.path.expanduser(path)) for path in given[key]]
    try:
        return msgspec.convert(given, Settings)
    except msgspec.ValidationError as error:
        raise WrongCall(f"an option is not valid: {error}") from None


def declaration_of(arguments: Namespace) -> "Declaration | None":
    from journal.files import read_json
    from observer.admission.documents import Declaration

    return read_json(arguments.declaration, Declaration, "declaration") if arguments.declaration else None


def grants_of(arguments: Namespace) -> "tuple[SignedGrant, ...]":
    from observer.client.calls import grants_in

    return grants_in(arguments.grant or ())


def command_of(arguments: Namespace) -> list[str]:
    command: list[str] = arguments.command
    return command[1:] if command[:1] == ["--"] else command
