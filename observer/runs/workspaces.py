"""The folders that a run can write: its workspaces with their policies, and its scratch folders."""

import hashlib
import os
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from broker.protocol.requests import MAX_SHARED
from isolation.programs import passes_through
from journal.authority import Policy
from journal.errors import Refused, WrongCall
from journal.paths import below, is_within
from journal.rules import Globs, check_policy
from observer.client import calls
from observer.client.places import absolute
from observer.runs.hiding import check_hidden, check_unmatched
from observer.runs.installation import own_code
from observer.runs.protection import exact_patterns, with_protection
from observer.runs.provenance import Provenance
from observer.runs.repository import Repository
from observer.runs.settings import Settings


def cache_folder() -> str:
    return os.path.realpath(
        os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "observer")
    )


def policy_of(settings: Settings, workspace: str) -> Policy:
    limits = {key: value for key in calls.Limits.__annotations__ if (value := getattr(settings, key)) is not None}
    policy = calls.policy_of(absolute(workspace), limits)  # type: ignore[arg-type]
    check_policy(policy)
    return policy


class Workspaces:
    """A policy for each workspace, the run's own first."""

    def __init__(self, settings: Settings, repository: Repository, cwd: str, home: str) -> None:
        if settings.read_only and (settings.hide or settings.share or settings.scratch):
            raise WrongCall("--hide, --share and --scratch need the view, so they do not go with --read-only")
        self.policies: dict[str, Policy] = {}
        self.provenances: list[Provenance] = []
        self.notices: list[str] = []
        workspace, shares = repository.top, [os.path.realpath(path) for path in settings.share or ()]
        self._check([workspace, *shares], settings, home)
        policy = policy_of(settings, workspace)
        self._add(policy, repository, home)
        for shared in shares:
            self._add(replace(policy, scope=()), Repository(shared), home)
        matching = {pattern for each in self.policies if policy.hide for pattern in check_hidden(each, policy.hide)}
        self.notices += [check_unmatched(pattern, workspace, cwd) for pattern in policy.hide if pattern not in matching]
        git_folder = repository.outside_folder()
        if git_folder and not is_within(git_folder, self.policies) and not Globs(policy.hide).match(".git"):
            if settings.read_only:
                self.notices.append(f"git's folder lies outside the workspace: --read {git_folder} shows it")
            else:
                self.policies[git_folder] = _for_git_folder(policy, git_folder, repository)

    def _add(self, policy: Policy, repository: Repository, home: str) -> None:
        self.policies[repository.top], provenance = with_protection(policy, repository, own_code(home))
        self.provenances += [provenance] if provenance else []

    @staticmethod
    def _check(folders: list[str], settings: Settings, home: str) -> None:
        if len(folders) > MAX_SHARED:
            raise WrongCall(f"fewer than {MAX_SHARED} folders can be shared")
        for flag, paths in (("--share", settings.share), ("--read", settings.read)):
            for path in paths or ():
                if not os.path.exists(path) or (flag == "--share" and not os.path.isdir(path)):
                    raise WrongCall(f"{flag} {path}: no such {'folder' if flag == '--share' else 'file or folder'}")
                if passes_through(path, folders) and os.path.realpath(path) != path:
                    real = os.path.realpath(path)
                    raise WrongCall(f"{flag} {path}: a link in a workspace leads to {real}; name that")
        for each in folders:
            if is_within(home, [each]) or is_within(cache_folder(), [each]):
                raise Refused(
                    f"{each} holds your HOME or Observer's cache, so it cannot be a workspace: go into a project"
                )
            if folders.count(each) > 1 or any(below(other, each) for other in folders):
                raise WrongCall(f"{each} lies inside another of the run's workspaces, which covers it already")
            if not settings.read_only and below(each, os.path.realpath(sys.executable)):
                raise Refused(f"the Python that runs Observer lies in {each}: install Observer outside the workspace")
        search_path = os.environ.get("PYTHONPATH")
        for entry in search_path.split(":") if search_path else ():
            if is_within(os.path.realpath(entry), folders):
                raise Refused(
                    f"PYTHONPATH leads into the workspace ('{entry}'), where an agent could plant code for Observer "
                    "to run: unset it for Observer, and give the agent --env PYTHONPATH=..."
                )


def _for_git_folder(policy: Policy, folder: str, repository: Repository) -> Policy:
    """A run that could not commit in a plain repository cannot here either."""
    in_scope = not policy.scope or ".git" in policy.scope
    is_denied = Globs(policy.deny).match(".git/objects") or any(".git/" in pattern for pattern in policy.deny)
    operations = policy.operations if in_scope and not is_denied else ()
    protect = exact_patterns(folder, [*repository.obeyed_paths(), f"{folder}/config"])
    return replace(policy, scope=(), deny=(), hide=(), operations=operations, guard_git=True, protect=protect)


def scratch_of(settings: Settings, workspaces: Sequence[str], home: str) -> dict[str, str]:
    """Each place, and the folder in the cache that is kept for it."""
    scratch = {}
    for given in settings.scratch or ():
        place = os.path.join(os.path.realpath(os.path.dirname(given)), os.path.basename(given))
        if any(below(each, place) for each in workspaces):
            if not os.path.isdir(os.path.dirname(place)):
                raise WrongCall(f"--scratch {given}: the folder above it must exist")
            if os.path.islink(place) or os.path.isfile(place):
                raise WrongCall(f"--scratch {given}: it is a file or a link, and only a folder can be covered")
        elif not below(home, place) or any(below(place, each) is not None for each in workspaces):
            raise WrongCall(f"--scratch {given}: it must lie inside the workspace, or beside it under HOME")
        name = hashlib.sha256(os.fsencode(f"{workspaces[0]}\0{place}")).hexdigest()[:16]
        scratch[place] = os.path.join(cache_folder(), "scratch", f"{os.path.basename(place)[:100]}-{name}")
    return {place: folder for place, folder in scratch.items() if not any(below(other, place) for other in scratch)}
