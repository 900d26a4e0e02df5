"""Telling what the user set up on the host from what an agent may have planted there."""

import os
import shutil
from collections.abc import Collection, Iterator

from journal.paths import below

MAX_LINK_HOPS = 40


def steps_to(path: str) -> Iterator[str]:
    """Each real place that resolving `path` looks at."""
    place, pending, hops = "/", os.path.join(os.getcwd(), path).split("/")[::-1], 0
    while pending and hops < MAX_LINK_HOPS:
        step = os.path.normpath(os.path.join(place, pending.pop()))
        yield step
        if os.path.islink(step):
            target, hops = os.readlink(step), hops + 1
            place = "/" if target.startswith("/") else place
            pending += target.split("/")[::-1]
        else:
            place = step


def passes_through(path: str, folders: Collection[str]) -> bool:
    """If so, whoever writes in those folders decides where `path` leads."""
    return any(below(folder, step) for step in steps_to(path) for folder in folders)


def _is_in_a_project(folder: str) -> bool:
    home = os.path.realpath(os.path.expanduser("~"))
    if "/node_modules/" in folder or os.path.exists(os.path.join(folder, "../pyvenv.cfg")):
        return True
    return any(step not in ("/", home) and os.path.lexists(f"{step}/.git") for step in steps_to(folder))


def host_program(name: str, workspaces: Collection[str] = ()) -> str | None:
    """A program for Observer itself to run unconfined. A project's own folders on the PATH are passed over."""
    folders = (folder for folder in os.get_exec_path() if os.path.isabs(folder))
    for found in filter(None, (shutil.which(name, path=folder) for folder in folders)):
        if not passes_through(found, workspaces) and not _is_in_a_project(os.path.dirname(found)):
            return found
    return None
