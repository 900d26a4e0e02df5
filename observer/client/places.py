"""Paths as people give them, turned into paths as the broker takes them."""

import os

from journal.errors import WrongCall
from journal.paths import below, spell

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def spelled(path: AnyPath) -> str:
    try:
        raw = os.fsencode(path)
    except UnicodeEncodeError:
        # Text that did not come through the locale, as from a settings file.
        raw = str(os.fspath(path)).encode(errors="replace")
    if b"\0" in raw:
        raise WrongCall("a path cannot hold a NUL")
    return spell(raw)


def absolute(path: AnyPath) -> str:
    return spelled(os.path.realpath(os.fsencode(path)))


def within(workspace: str, path: AnyPath) -> str:
    """What leads outside is passed on as it is, for the broker to deny and record."""
    given = spelled(path)
    normal = os.path.normpath(given) if given else given
    return below(workspace, normal) or normal


def find_workspace(folder: str) -> str:
    """The git top level above `folder`, else the folder. Git is not run: a workspace's configuration can run code."""
    top = folder
    while not os.path.lexists(os.path.join(top, ".git")):
        if top == "/":
            return folder
        top = os.path.dirname(top)
    return top
