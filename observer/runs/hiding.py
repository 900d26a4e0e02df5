"""Making sure that `--hide` hides."""

import os
from collections.abc import Iterator, Sequence

from journal.errors import Refused, WrongCall
from journal.paths import below, join
from journal.rules import Globs, is_anchored
from observer.client.places import spelled
from observer.runs.repository import Repository


def _survey(workspace: str, hidden: Globs) -> tuple[list[str], list[str]]:
    """The hidden paths, and the folders of the repositories that are not hidden."""
    paths, repositories = [], []
    for folder, subfolders, files in os.walk(workspace):
        place = below(workspace, folder) or ""
        for name in (*subfolders, *files):
            if hidden.match(spelled(join(place, name))):
                paths.append(join(place, name))
            elif name == ".git":
                repositories.append(folder)
        subfolders[:] = [name for name in subfolders if name != ".git"]
    return paths, repositories


def check_hidden(workspace: str, patterns: Sequence[str]) -> Iterator[str]:
    """Refuse to hide what the agent could get back out of git. Gives the patterns that match something."""
    hidden = Globs(patterns)
    paths, folders = _survey(workspace, hidden)
    for folder in folders:
        repository, place = Repository(folder), below(workspace, folder) or ""
        objects = below(workspace, f"{repository.common}/objects")
        if not repository.common or (objects and hidden.match(spelled(objects))):
            continue
        files = [inner for path in paths if (inner := below(place, path))]
        for path in sorted(
            join(spelled(place), path) for path in repository.known_paths() + repository.stray_copies(files)
        ):
            if hidden.match(path):
                fix = f"add --hide '/{join(spelled(place), '.git')}'"
                raise Refused(f"'{path}' cannot be hidden, since git's objects hold it: {fix}")
    for pattern in patterns:
        if any(map(Globs([pattern]).match, map(spelled, paths))):
            yield pattern


def check_unmatched(pattern: str, workspace: str, cwd: str) -> str:
    """A pattern that matches nothing may be meant for the future. If it names a file, it is a mistake."""
    meant = os.path.normpath(os.path.join(cwd, os.path.expanduser(pattern.replace("\0", ""))))
    if os.path.lexists(meant) and (is_anchored(pattern) or pattern.startswith("~")):
        inside = below(workspace, meant)
        fix = f"write --hide '/{inside}'" if inside else "only paths in a workspace can be hidden; do not --read it"
        raise WrongCall(f"--hide '{pattern}' would not hide {meant}, as patterns start at the top: {fix}")
    return f"--hide '{pattern}' matches nothing yet"
