"""The folders that a run can write: its workspaces with their policies, and its scratch folders."""

import hashlib
import os
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from broker.protocol.requests import MAX_SHARED
from isolation import host
from journal.authority import Policy
from journal.errors import Refused, WrongCall
from journal.paths import below
from journal.rules import Globs, check_policy
from observer.client import calls
from observer.client.places import absolute
from observer.runs.installation import own_code
from observer.runs.protection import with_protection
from observer.runs.repository import Repository, check_hidden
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


def policies_of(
    settings: Settings, workspace: str, repository: Repository, home: str, notices: list[str]
) -> dict[str, Policy]:
    """For each workspace, the run's own first."""
    if settings.read_only and (settings.hide or settings.share or settings.scratch):
        raise WrongCall("--hide, --share and --scratch need the view, so they do not go with --read-only")
    policy, ours = policy_of(settings, workspace), list(own_code(home))
    policies = {workspace: with_protection(policy, workspace, repository, ours)}
    for shared in map(os.path.realpath, settings.share or ()):
        if not os.path.isdir(shared):
            raise WrongCall(f"--share {shared}: no such folder")
        policies[shared] = with_protection(replace(policy, scope=()), shared, Repository(shared), ours)
    for each in policies if policy.hide else ():
        check_hidden(each, policy.hide)
    git_folder = repository.outside_folder()
    if git_folder and not host.is_within(git_folder, policies) and not Globs(policy.hide).match(".git"):
        if settings.read_only:
            notices.append(f"git's folder lies outside the workspace: --read {git_folder} shows it")
        else:
            # A run that may not commit in a plain repository may not here either.
            commits = not policy.scope or ".git" in policy.scope
            limits = replace(policy, scope=(), deny=(), hide=(), operations=policy.operations if commits else ())
            guarded = git_folder.endswith(".git") or ".git/modules/" in git_folder
            policies[git_folder] = replace(limits, guard_git=True, protect=() if guarded else ("/hooks", "/config"))
    if len(policies) > 1 + MAX_SHARED:
        raise WrongCall(f"at most {MAX_SHARED} folders can be shared")
    for each in policies:
        if host.is_within(home, [each]) or host.is_within(cache_folder(), [each]):
            raise Refused(f"{each} holds your HOME or Observer's cache, so it cannot be a workspace: go into a project")
        if any(below(other, each) for other in policies):
            raise WrongCall(f"{each} lies inside another of the run's workspaces, which covers it already")
        if not settings.read_only and below(each, os.path.realpath(sys.executable)):
            raise Refused(f"the Python that runs Observer lies in {each}: install Observer outside the workspace")
    return policies


def scratch_of(settings: Settings, workspaces: Sequence[str], home: str) -> dict[str, str]:
    """Each place, and the folder in the cache that is kept for it."""
    scratch = {}
    for given in settings.scratch or ():
        place = os.path.join(os.path.realpath(os.path.dirname(given)), os.path.basename(given))
        if any(below(each, place) for each in workspaces):
            if not os.path.isdir(os.path.dirname(place)):
                raise WrongCall(f"--scratch {given}: the folder above it must exist")
        elif not below(home, place) or any(below(place, each) is not None for each in workspaces):
            raise WrongCall(f"--scratch {given}: it must lie inside the workspace, or beside it under HOME")
        name = hashlib.sha256(os.fsencode(f"{workspaces[0]}\0{place}")).hexdigest()[:16]
        scratch[place] = os.path.join(cache_folder(), "scratch", f"{os.path.basename(place)[:100]}-{name}")
    return {place: folder for place, folder in scratch.items() if not any(below(other, place) for other in scratch)}
