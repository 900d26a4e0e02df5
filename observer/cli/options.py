"""What the options that several commands share come to."""

import os
from argparse import Namespace
from typing import cast

from journal.errors import WrongCall
from observer.client.calls import Limits
from observer.client.places import find_workspace


def require_folder(arguments: Namespace) -> str:
    folder: str = os.path.realpath(arguments.folder)
    if not os.path.isdir(folder):
        raise WrongCall(f"{arguments.folder} is not a folder")
    return folder


def workspace_of(arguments: Namespace) -> str:
    # Its history can be read after the folder is gone.
    return find_workspace(os.path.realpath(arguments.folder))


def from_folder(arguments: Namespace, workspace: str, path: str) -> str:
    """A path that was typed in the current folder or in -C's, as the workspace sees it."""
    if not path:
        raise WrongCall("a path cannot be empty")
    return os.path.relpath(os.path.join(os.path.realpath(arguments.folder), path), workspace)


def limits_of(arguments: Namespace, workspace: str) -> Limits:
    given = {name: value for name in Limits.__annotations__ if (value := getattr(arguments, name)) is not None}
    if "scope" in given:
        given["scope"] = [from_folder(arguments, workspace, path) for path in given["scope"]]
    return cast("Limits", given)
