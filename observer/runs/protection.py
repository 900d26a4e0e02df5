"""The paths in a workspace that the host will later run or obey."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from broker.git_guard import role_of
from journal.authority import MAX_PATTERNS, Committed, Policy
from journal.paths import below, unspell
from journal.rules import literal
from observer.client.places import spelled
from observer.runs.provenance import Provenance
from observer.runs.repository import Repository, repositories_in

# Tools read these at the top of a project without asking. Deeper down, only the files that run commands count.
_AT_THE_TOP = (".vscode", ".idea", ".claude", ".codex", ".gemini", ".cursor", ".opencode", ".husky", ".githooks")
_FILES_AT_THE_TOP = ("opencode.json", "opencode.jsonc", ".aider.conf.yml")
_ANYWHERE = (
    *(".envrc", ".mcp.json", "observer.toml", "**/.vscode/tasks.json"),
    *("**/.claude/settings.json", "**/.claude/settings.local.json"),
)
# In a folder of the workspace that is on the PATH, these would run at the user's next keystrokes.
_EVERYDAY_COMMANDS = ("git", "ls", "cat", "sh", "bash", "env", "ssh", "sudo", "observer", "bwrap")


def exact_patterns(workspace: str, obeyed: Iterable[str]) -> tuple[str, ...]:
    """For both where a path is named and where its links lead, unless the git guard looks after it."""
    places = {place for path in obeyed for place in (os.path.normpath(path), os.path.realpath(path))}
    unguarded = (place for place in places if role_of(place) != "config" and role_of(f"{place}/x") != "hook")
    inside = sorted(filter(None, (below(workspace, place) for place in unguarded)))
    outermost = (place for place in inside if not any(below(other, place) for other in inside))
    return tuple(literal(spelled(place)) for place in outermost if place not in _ANYWHERE)


def _obeyed(outermost: Repository) -> Iterator[str]:
    workspace = outermost.top
    for name in (*_AT_THE_TOP, *_FILES_AT_THE_TOP, *(name for name in _ANYWHERE if "/" not in name)):
        yield (path := os.path.join(workspace, name))
        if os.path.isdir(path) and os.access(path, os.R_OK):
            yield from (entry.path for entry in os.scandir(path) if entry.is_symlink())
    for folder in os.get_exec_path():
        if below(workspace, os.path.realpath(folder)):
            yield from (os.path.join(os.path.realpath(folder), name) for name in _EVERYDAY_COMMANDS)
    for repository in repositories_in(outermost):
        yield from repository.obeyed_paths()


def with_protection(
    policy: Policy, repository: Repository, own_code: Iterable[str]
) -> tuple[Policy, Provenance | None]:
    """`own_code` is Observer's installation, which runs with the key. It may lie in the workspace."""
    workspace = repository.top
    protect = (*_ANYWHERE, *exact_patterns(workspace, [*_obeyed(repository), *own_code]))
    provenance = None
    if repository.common:
        state = f"{repository.state()}{protect}"
        provenance = Provenance(str(repository.common), state, lambda: repository.committed(protect))
    committed = provenance.trusted() if provenance else []
    # What the tree holds now may come back too, as after `git stash`.
    present = _versions_in_tree(workspace, committed)
    return replace(
        policy, protect=protect, committed=tuple(dict.fromkeys((*present, *committed)))[:MAX_PATTERNS], guard_git=True
    ), provenance


def _versions_in_tree(workspace: str, committed: Sequence[Committed]) -> Iterator[Committed]:
    for path in dict.fromkeys(version.path for version in committed):
        place = os.path.join(workspace, os.fsdecode(unspell(path)))
        if os.path.realpath(place) == place and os.path.isfile(place) and os.access(place, os.R_OK):
            with open(place, "rb") as file:
                yield Committed(path, hashlib.file_digest(file, "sha256").hexdigest())
