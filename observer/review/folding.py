"""Which paths a reader is spared: git's own, and build output that was ignored before the run.

An agent must not be able to fold its own changes away. So ignore files count as they were before the interval, and a
file that git tracks is never folded.
"""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from pathspec import GitIgnoreSpec

from broker.git_guard import role_of
from broker.protocol.review import Scope
from journal.errors import ObserverError
from journal.paths import ancestors, below, is_gits_own, join, unspell
from observer.client.blocking import Client
from observer.review import queries
from observer.review.contents import Contents

_EXCLUDE = ".git/info/exclude"
_PATHS_PER_QUESTION = 500


def _git_folder(workspace: str, path: str) -> str | None:
    # What would run on the host is always shown.
    if role_of(f"{workspace}/{path}") in ("hook", "config", "commondir"):
        return None
    if is_gits_own(workspace):
        return "."
    return next((folder for folder in ancestors(f"{path}/") if f"/{folder}".endswith("/.git") and folder != path), None)


def folds(client: Client, scope: Scope, paths: Iterable[str]) -> dict[str, tuple[str, str]]:
    """For each path that is folded: the folder or file that stands for it, and why."""
    folded, rest = {}, []
    for path in dict.fromkeys(paths):
        if folder := _git_folder(scope.workspace, path):
            folded[path] = folder, "git's own"
        elif not is_gits_own(path) and not path.endswith(".gitignore"):
            rest.append(path)
    rules = _rules(client, scope, rest)

    @cache
    def is_ignored(path: str, is_folder: bool) -> bool:
        # The nearest file that has a word on it decides.
        for folder in (*reversed(list(ancestors(path))), "", _EXCLUDE):
            inner = (path if folder == _EXCLUDE else below(folder, path) or "") + "/" * is_folder
            if folder in rules and (verdict := rules[folder].check_file(inner).include) is not None:
                return verdict
        return False

    folders = {folder for path in rest for folder in ancestors(path)}
    tops = {
        path: top
        for path in (rest if rules else ())
        if (top := next((place for place in (*ancestors(path), path) if is_ignored(place, place in folders)), None))
    }
    tracked = _tracked(scope.workspace) if tops else None
    if tracked is not None:
        # Loose files that are ignored share one line.
        folded |= {
            path: (top if top in folders else "", "ignored") for path, top in tops.items() if path not in tracked
        }
    return folded


def fold_lines(groups: Iterable[tuple[str, str]]) -> list[str]:
    """`groups` has an item for each change."""
    return [
        f"{place + '/' if place else 'loose files'} ({why}): {count:,} folded; --all shows them"
        for (place, why), count in sorted(Counter(groups).items())
    ]


def _rules(client: Client, scope: Scope, paths: list[str]) -> dict[str, GitIgnoreSpec]:
    folders = {folder for path in paths for folder in ("", *ancestors(path))}
    files = {join(folder, ".gitignore"): folder for folder in folders} | ({_EXCLUDE: _EXCLUDE} if paths else {})
    rules = {}
    for batch in queries.batches(list(files), _PATHS_PER_QUESTION):
        entries = queries.tree(client, scope, "before", batch)[2]
        found = Contents(client, scope).read(entries.items())
        for path, entry in entries.items():
            with suppress(KeyError, ValueError):
                text = found[entry.sha256 or ""].decode("utf-8-sig", "replace")
                rules[files[path]] = GitIgnoreSpec.from_lines(text.splitlines())
    return rules


def _tracked(workspace: str) -> set[str] | None:
    """None where that cannot be told."""
    from observer.runs.repository import Repository

    with suppress(ObserverError, OSError):
        repository = Repository(os.fsdecode(unspell(workspace)))
        return repository.tracked_paths() if repository.common else set()
    return None
