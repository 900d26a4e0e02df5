"""From a run's settings to all that it will be able to read, write and reach. Planning changes nothing."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from broker.protocol.requests import Open, Share
from isolation import host, toolchains
from isolation.namespaces import can_nest
from isolation.profiles import Profile, profile_for, shipped_profiles
from isolation.sandbox import Blueprint
from journal.authority import Declared, Launch
from journal.errors import WrongCall
from journal.grants import SignedGrant
from journal.paths import below, is_within
from journal.rules import literal
from observer.client.places import absolute, spelled
from observer.runs.installation import TOOLS, own_code, tools
from observer.runs.network import PROXY_PORT, network_of, proxy_variables
from observer.runs.provenance import Provenance
from observer.runs.repository import Repository
from observer.runs.settings import Resolved, variables_of
from observer.runs.workspaces import Workspaces, scratch_of

RUN_SOCKET = "/run/observer/broker.sock"
_GIT_SETTINGS = ("user.name", "user.email", "init.defaultbranch", "core.autocrlf")


class RunPlan(NamedTuple):
    request: Open
    blueprint: Blueprint
    # For each view, the folders in it that something else is mounted on.
    mount_points: dict[str, list[str]]
    home: str
    profile: Profile | None
    provenances: list[Provenance]
    notices: list[str]
    attest: bool


def require_executable(name: str, folder: str) -> str:
    path = shutil.which(os.path.join(folder, name) if "/" in name else name)
    if path is None:
        raise WrongCall(f"'{name}' is not an executable file" if "/" in name else f"'{name}' is not on the PATH")
    return path


def find_executable(name: str, folder: str) -> tuple[str, str]:
    """Its path on the host, and its SHA-256."""
    path = require_executable(sys.executable if name == "observer-python" else name, folder)
    with open(path, "rb") as file:
        return os.path.abspath(path), hashlib.file_digest(file, "sha256").hexdigest()


def plan_run(
    resolved: Resolved,
    command: Sequence[str],
    cwd: str,
    workspace: str,
    declared: Declared | None,
    grants: Sequence[SignedGrant] = (),
) -> RunPlan:
    settings, notices, home = resolved.settings, list(resolved.notices), os.path.realpath(os.path.expanduser("~"))
    executable, digest = find_executable(command[0], cwd)
    profile_name, profile = _profile(resolved, command[0], cwd)
    variables = _variables(resolved, profile)
    network, hosts, forward = network_of(resolved, profile, variables)
    repository = Repository(workspace)
    folders = Workspaces(settings, repository, cwd, home)
    policies = folders.policies
    notices += folders.notices
    workspaces = list(policies)
    granted_in = [signed.grant.workspace for signed in grants]
    notices += [
        f"no grant covers {each}, so nothing can be changed there; `observer -C {each} grant` makes one"
        for each in workspaces
        if grants and not is_within(spelled(each), granted_in)
    ]
    scratch = scratch_of(settings, workspaces, home)
    mount_points = {each: [inner for place in scratch if (inner := below(each, place))] for each in workspaces}
    for each, points in mount_points.items():
        policies[each] = replace(policies[each], deny=(*policies[each].deny, *map(literal, map(spelled, points))))
    if profile and profile.inner_sandbox and not can_nest():
        notices.append(f"as root, {profile_name}'s own sandbox cannot start inside this one: {profile.inner_sandbox}")

    read = _showable(settings.read or ())
    readable = [
        *toolchains.installation_of(executable, home, workspaces),
        *toolchains.user_toolchains(home, workspaces),
        *own_code(home),
        *read,
    ]
    readable += ["/etc/resolv.conf"] if network == "open" and os.path.exists("/etc/resolv.conf") else []
    views = [] if settings.read_only else workspaces
    readable += workspaces if settings.read_only else []
    writable = {each: each for each in views} | scratch
    if profile:
        # The launcher puts the private copy there.
        writable[home] = ""
    layout = host.lay_out(home, readable, writable, tools() | _git_identity(repository, home), workspaces)
    granted = variables | (profile.set if profile else {}) | proxy_variables(hosts) | {"OBSERVER_SOCKET": RUN_SOCKET}
    blueprint = Blueprint(
        layout,
        [executable, *command[1:]],
        cwd,
        host.environment(layout, home, TOOLS, granted),
        workspaces,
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
        tuple(map(spelled, command)),
        tuple(grants),
    )
    attest = bool(profile and profile.attest) if settings.attest is None else settings.attest
    return RunPlan(request, blueprint, mount_points, home, profile, folders.provenances, notices, attest)


def _showable(paths: Sequence[str]) -> list[str]:
    for path in paths:
        if is_within("/proc/1", [os.path.realpath(path)]) or is_within("/run/observer", [os.path.realpath(path)]):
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
    return variables | variables_of(resolved.settings)


def _git_identity(repository: Repository, home: str) -> dict[str, str]:
    """The user's own configuration can hold tokens, so only these few settings are copied."""
    lines = []
    for key in _GIT_SETTINGS:
        if (value := repository.value(key)) is not None:
            section, _, name = key.partition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    return {os.path.join(home, ".gitconfig"): "".join(lines)} if lines else {}
