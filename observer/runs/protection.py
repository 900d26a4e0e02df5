"""The paths in a workspace that the host will later run or obey."""

import os
import re
from collections.abc import Iterable

import msgspec

from journal.authority import Policy
from journal.paths import below
from observer.client.places import spelled
from observer.runs.repository import Repository

# Tools read these at the top of a project without asking. Deeper down, only the files that run commands count.
_AT_THE_TOP = (".vscode", ".idea", ".claude", ".codex", ".gemini", ".cursor", ".opencode", ".husky", ".githooks")
_FILES_AT_THE_TOP = ("opencode.json", "opencode.jsonc", ".aider.conf.yml")
_ANYWHERE = (
    *(".envrc", ".mcp.json", "observer.toml", "**/.vscode/tasks.json"),
    *("**/.claude/settings.json", "**/.claude/settings.local.json"),
)


def literal(path: str) -> str:
    """The pattern for just this path of the workspace."""
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", spelled(path))


def with_protection(policy: Policy, workspace: str, repository: Repository | None, own_code: Iterable[str]) -> Policy:
    """`own_code` is Observer's installation, which runs with the key. It may lie in the workspace."""
    at_the_top = [os.path.join(workspace, name) for name in (*_AT_THE_TOP, *_FILES_AT_THE_TOP)]
    linked = [path for top in at_the_top if os.path.isdir(top) for path in _links_in(top)]
    linked += [os.path.join(workspace, name) for name in _ANYWHERE if "/" not in name]
    obeyed = [*at_the_top, *linked, *(repository.obeyed_paths() if repository else ()), *own_code]
    # Both where a path is named and where its links lead. The git guard looks after git's own folder.
    places = {below(workspace, place) for path in obeyed for place in (os.path.normpath(path), os.path.realpath(path))}
    exact = sorted(place for place in places if place and ".git" not in place.split("/") and place not in _ANYWHERE)
    outermost = [place for place in exact if not any(below(other, place) for other in exact)]
    if workspace.endswith(".git") or ".git/modules/" in workspace:
        outermost = []
    protect = (*_ANYWHERE, *map(literal, outermost))
    committed = repository.committed(protect) if repository else ()
    return msgspec.structs.replace(policy, protect=protect, committed=committed, guard_git=True)


def _links_in(folder: str) -> list[str]:
    return [entry.path for entry in os.scandir(folder) if entry.is_symlink()] if os.access(folder, os.R_OK) else []
