"""From a run's settings to all that it will be able to read, write and reach. Planning changes nothing."""

import hashlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from msgspec.structs import replace

from broker.protocol.requests import MAX_FORWARDED, MAX_SHARED, Open, Share
from isolation import destinations, host, toolchains
from isolation.profiles import Profile, profile_for, shipped_profiles
from isolation.requirements import can_nest
from isolation.sandbox import Blueprint
from journal.authority import Declared, Launch, Network, Policy
from journal.errors import Refused, WrongCall
from journal.paths import below
from journal.rules import Globs, check_policy
from observer.client import calls
from observer.client.places import absolute, spelled
from observer.runs.protection import literal, with_protection
from observer.runs.repository import Repository, check_hidden
from observer.runs.settings import Resolved, Settings

RUN_SOCKET, TOOLS = "/run/observer/broker.sock", "/run/observer/bin"
# Unassigned, and below the range from which the kernel picks ports.
PROXY_PORT = 28_128
_OUR_PACKAGES = ("observer", "broker", "isolation", "journal")
_GIT_SETTINGS = ("user.name", "user.email", "init.defaultbranch", "core.autocrlf")


@dataclass(frozen=True)
class RunPlan:
    request: Open
    blueprint: Blueprint
    # For each view, the folders in it that something else is mounted on.
    mount_points: dict[str, list[str]]
    home: str
    profile: Profile | None
    notices: list[str]


def cache_folder() -> str:
    return os.path.realpath(
        os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "observer")
    )


def find_executable(name: str, folder: str) -> tuple[str, str]:
    """Its path and its SHA-256."""
    if name == "observer-python":
        name = sys.executable
    path = shutil.which(os.path.join(folder, name) if "/" in name else name)
    if path is None:
        raise WrongCall(f"'{name}' is not an executable file" if "/" in name else f"'{name}' is not on the PATH")
    with open(path, "rb") as file:
        return os.path.abspath(path), hashlib.file_digest(file, "sha256").hexdigest()


def policy_of(settings: Settings, workspace: str) -> Policy:
    limits = {key: value for key in calls.Limits.__annotations__ if (value := getattr(settings, key)) is not None}
    policy = calls.policy_of(absolute(workspace), limits)  # type: ignore[arg-type]
    check_policy(policy)
    return policy


def plan_run(
    resolved: Resolved, command: Sequence[str], cwd: str, workspace: str, declared: Declared | None
) -> RunPlan:
    settings, notices, home = resolved.settings, list(resolved.notices), os.path.realpath(os.path.expanduser("~"))
    executable, digest = find_executable(command[0], cwd)
    profile_name, profile = _profile(resolved, command[0], cwd)
    variables = _variables(resolved, profile)
    network, hosts, forward = _network(resolved, profile, variables)
    repository = Repository(workspace)
    policies = _policies(settings, workspace, repository, home, notices)
    workspaces = list(policies)
    scratch = _scratch(settings, workspaces, home)
    mount_points = {each: [inner for place in scratch if (inner := below(each, place))] for each in workspaces}
    for each, points in mount_points.items():
        policies[each] = replace(policies[each], deny=(*policies[each].deny, *map(literal, points)))
    if profile and profile.inner_sandbox and not can_nest():
        notices.append(f"as root, {profile_name}'s own sandbox cannot start inside this one: {profile.inner_sandbox}")

    read = _existing(settings.read or ())
    readable = [
        *toolchains.installation_of(executable, home),
        *toolchains.user_toolchains(home),
        *_own_code(home),
        *read,
    ]
    readable += ["/etc/resolv.conf"] if network == "open" and os.path.exists("/etc/resolv.conf") else []
    views = [] if settings.read_only else workspaces
    readable += workspaces if settings.read_only else []
    writable = {each: each for each in views} | scratch
    if profile:
        # The launcher puts the private copy there.
        writable[home] = ""
    layout = host.lay_out(home, readable, writable, _tools() | _git_identity(repository, home))
    granted = variables | (profile.set if profile else {}) | _proxy_variables(hosts) | {"OBSERVER_SOCKET": RUN_SOCKET}
    blueprint = Blueprint(
        layout,
        [executable, *command[1:]],
        cwd,
        host.environment(layout, home, TOOLS, granted),
        views,
        own_network=network != "open",
        ports=[*([PROXY_PORT] if hosts else []), *forward],
    )
    launch = Launch(
        "read-only" if settings.read_only else "view",
        network,
        digest,
        read=tuple(sorted(map(absolute, read))),
        variables=tuple(sorted(map(spelled, variables))),
        share=tuple(map(spelled, workspaces[1:])),
        scratch=tuple(map(spelled, scratch)),
        hosts=tuple(hosts),
        forward=tuple(forward),
        profile=profile_name,
        home=spelled(home) if profile else "",
        returns=profile.returns if profile else (),
    )
    request = Open(
        spelled(workspace),
        spelled(settings.name or os.path.basename(command[0])),
        policies[workspace],
        declared,
        launch,
        tuple(Share(spelled(each), policies[each]) for each in workspaces[1:]),
    )
    return RunPlan(request, blueprint, mount_points, home, profile, notices)


def _existing(paths: Sequence[str]) -> list[str]:
    for path in paths:
        if not os.path.exists(path):
            raise WrongCall(f"--read {path}: no such file or folder")
        if host.is_within("/proc/1", [os.path.realpath(path)]) or host.is_within(
            "/run/observer", [os.path.realpath(path)]
        ):
            raise WrongCall(f"--read {path}: the sandbox has its own, so name something inside it")
    return list(paths)


def _profile(resolved: Resolved, command: str, cwd: str) -> tuple[str, Profile | None]:
    profiles = shipped_profiles() | resolved.profiles
    name = resolved.settings.profile or profile_for(command, profiles) or "none"
    if name == "none":
        return "", None
    if name not in profiles:
        raise WrongCall(f"there is no profile '{name}'; there are: {', '.join(profiles)}, none")
    return name, profiles[name].in_folder(cwd)


def _variables(resolved: Resolved, profile: Profile | None) -> dict[str, str]:
    most = resolved.narrowing.env
    offered = (name for name in (profile.variables if profile else ()) if most is None or name in most)
    variables = {name: os.environ[name] for name in offered if name in os.environ}
    for setting in resolved.settings.env or ():
        name, is_set, value = setting.partition("=")
        if not name or not (is_set or name in os.environ):
            raise WrongCall(f"--env {setting}: that variable is not set")
        variables[name] = value if is_set else os.environ[name]
    return variables


def reachable(allowed: Sequence[str], forward: Sequence[int]) -> tuple[list[str], list[int]]:
    """Hosts for the proxy, and ports to forward. Programs take localhost past any proxy, so that needs a port too."""
    hosts = list(dict.fromkeys(place for setting in allowed for place in destinations.spell_out(setting)))
    local = [int(port) for name, _, port in (place.rpartition(":") for place in hosts) if name in destinations.LOOPBACK]
    return hosts, sorted({*forward, *local})


def _network(
    resolved: Resolved, profile: Profile | None, variables: dict[str, str]
) -> tuple[Network, list[str], list[int]]:
    settings, most = resolved.settings, resolved.narrowing.allow_hosts
    if settings.network:
        return settings.network, [], []
    offered = [name for name in (profile.hosts_for(variables) if profile else ()) if most is None or name in most]
    hosts, forward = reachable(
        [*(settings.allow_hosts or ()), *(f"{name}:443" if ":" not in name else name for name in offered)],
        settings.forward or (),
    )
    if PROXY_PORT in forward or len(forward) > MAX_FORWARDED:
        raise WrongCall(f"at most {MAX_FORWARDED} ports can be forwarded, and {PROXY_PORT} is the proxy's")
    return "proxy" if hosts or forward else "none", hosts, forward


def _proxy_variables(hosts: Sequence[str]) -> dict[str, str]:
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"}
    return (
        variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
        if hosts
        else {}
    )


def _policies(
    settings: Settings, workspace: str, repository: Repository, home: str, notices: list[str]
) -> dict[str, Policy]:
    """For each workspace, the run's own first."""
    if settings.read_only and (settings.hide or settings.share or settings.scratch):
        raise WrongCall("--hide, --share and --scratch need the view, so they do not go with --read-only")
    policy, own_code = policy_of(settings, workspace), list(_own_code(home))
    policies = {workspace: with_protection(policy, workspace, repository, own_code)}
    for shared in map(os.path.realpath, settings.share or ()):
        if not os.path.isdir(shared):
            raise WrongCall(f"--share {shared}: no such folder")
        policies[shared] = with_protection(replace(policy, scope=()), shared, Repository(shared), own_code)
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


def _scratch(settings: Settings, workspaces: Sequence[str], home: str) -> dict[str, str]:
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


def _git_identity(repository: Repository, home: str) -> dict[str, str]:
    """The user's own configuration can hold tokens, so only these few settings are copied."""
    lines = []
    for key in _GIT_SETTINGS:
        if (value := repository.value(key)) is not None:
            section, _, name = key.partition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    return {os.path.join(home, ".gitconfig"): "".join(lines)} if lines else {}


def _tools() -> dict[str, str]:
    python = shlex.quote(sys.executable)
    if search_path := os.environ.get("PYTHONPATH"):
        python = f"env PYTHONPATH={shlex.quote(search_path)} {python}"
    return {
        f"{TOOLS}/observer": f'#!/bin/sh\nexec {python} -P -m observer "$@"\n',
        f"{TOOLS}/observer-python": f'#!/bin/sh\nexec {python} "$@"\n',
    }


def _own_code(home: str) -> Iterator[str]:
    """Observer's installation. Never a whole prefix, which could be somebody's HOME."""
    yield from toolchains.installation_of(sys.executable, home)
    for prefix in {sys.prefix, sys.base_prefix}:
        yield from toolchains.prefix_parts(prefix)
    for package in (*_OUR_PACKAGES, "msgspec"):
        spec = find_spec(package)
        assert spec and spec.origin
        folder = os.path.dirname(spec.origin)
        # Ours may lie in a checkout. The libraries lie together.
        yield folder if package in _OUR_PACKAGES else os.path.dirname(folder)
