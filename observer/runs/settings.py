"""A run's settings: the user's configuration, then the flags, and last the workspace's file, which can only narrow."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from isolation.destinations import spell_out
from isolation.profiles import Profile
from journal.authority import Lifetime, Name, Port, Races
from journal.canonical import Count
from journal.errors import WrongCall
from journal.files import read_toml
from journal.ops import ALL_OPERATIONS, Op
from journal.paths import below
from journal.rules import Globs

T = TypeVar("T", bound="Settings")

PATH_KEYS = frozenset(("scope", "read", "share", "scratch"))
WORKSPACE_FILE = "observer.toml"
_GRANTS = ("allow", "read", "share", "env", "allow_hosts", "forward")
_CEILINGS = ("max_file_bytes", "max_bytes", "max_changes", "lifetime")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each is named as its flag is. None means that nothing was said."""

    name: Name | None = None
    scope: tuple[str, ...] | None = None
    deny: tuple[str, ...] | None = None
    allow: tuple[str, ...] | None = None
    hide: tuple[str, ...] | None = None
    operations: tuple[Op, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    max_changes: Count | None = None
    lifetime: Lifetime | None = None
    witnessed: bool | None = None
    races: Races | None = None
    derived: tuple[str, ...] | None = None
    read_only: bool | None = None
    read: tuple[str, ...] | None = None
    share: tuple[str, ...] | None = None
    scratch: tuple[str, ...] | None = None
    env: tuple[str, ...] | None = None
    allow_hosts: tuple[str, ...] | None = None
    forward: tuple[Port, ...] | None = None
    network: Literal["none", "open"] | None = None
    profile: str | None = None
    attest: bool | None = None


class Configuration(Settings, frozen=True):
    workspaces: dict[str, Settings] = {}
    profiles: dict[str, Profile] = {}


def configuration_path() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "observer/config.toml")


def _read(path: str, schema: type[T]) -> T:
    if not os.path.lexists(path):
        return schema()
    if not os.path.isfile(path):
        raise WrongCall(f"{path} is not a regular file")
    try:
        settings = read_toml(path, schema, "settings file")
    except WrongCall as error:
        from difflib import get_close_matches

        known = (*Configuration.__struct_fields__, *Profile.__struct_fields__)
        if unknown := re.search("unknown field `(.*?)`", str(error)):
            close = get_close_matches(unknown[1].lower().replace("-", "_"), known, n=1)
            fix = f"Did you mean `{close[0]}`?" if close and close != [unknown[1]] else "Remove it."
        else:
            fix = (
                'Write a list, such as ["a", "b"].'
                if "`array" in str(error)
                else "The manual's settings page has each key."
            )
        raise WrongCall(f"{error}. {fix}") from None
    for each in (settings, *getattr(settings, "workspaces", {}).values()):
        for key, value in _given(each):
            try:
                _check(key, value)
            except WrongCall as error:
                raise WrongCall(f"{path}, key `{key}`: {error}") from None
    return settings


def _check(key: str, value: Any) -> None:
    if any(isinstance(item, str) and "\0" in item for item in (value if isinstance(value, tuple) else [value])):
        raise WrongCall("it holds a NUL; remove that")
    if key in ("deny", "allow", "hide", "derived"):
        Globs(value)
    elif key == "allow_hosts":
        spelled_out(value)


def spelled_out(hosts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(place for host in hosts for place in spell_out(host)))


def variables_of(settings: Settings) -> dict[str, str]:
    variables = {}
    for setting in settings.env or ():
        name, is_set, value = setting.partition("=")
        if not name or not (is_set or name in os.environ):
            raise WrongCall(f"--env {setting}: that variable is not set")
        variables[name] = value if is_set else os.environ[name]
    return variables


def _given(settings: Settings) -> Iterator[tuple[str, Any]]:
    return ((key, value) for key in Settings.__struct_fields__ if (value := getattr(settings, key)) is not None)


def _on_top(base: Settings, more: Settings) -> Settings:
    """Lists add up, but for the two that would then widen by accident."""
    changes = {}
    for key, value in _given(more):
        adds_up = isinstance(value, tuple) and key not in ("scope", "operations")
        changes[key] = tuple(dict.fromkeys((*(getattr(base, key) or ()), *value))) if adds_up else value
    return replace(base, **changes)


def _placed(settings: Settings, workspace: str) -> Settings:
    """In a file, paths are taken from the workspace."""
    paths = {key: value for key, value in _given(settings) if key in PATH_KEYS}
    return replace(
        settings,
        **{
            key: tuple(os.path.normpath(os.path.join(workspace, os.path.expanduser(path))) for path in value)
            for key, value in paths.items()
        },
    )


class Resolved(msgspec.Struct):
    settings: Settings
    profiles: dict[str, Profile]
    # The workspace's own file, whose lists of grants are the most that the run gets.
    narrowing: Settings
    notices: list[str]


def check_network(flags: Settings) -> None:
    if flags.network and (flags.allow_hosts or flags.forward):
        raise WrongCall(f"--network {flags.network} does not go with --allow-host or --forward")


def resolve(flags: Settings, workspace: str) -> Resolved:
    """The paths in `flags`, and so in the result, are absolute."""
    configuration = _read(configuration_path(), Configuration)
    settings = _on_top(Settings(), _placed(configuration, workspace))
    for folder, particular in sorted(configuration.workspaces.items()):
        if below(os.path.realpath(os.path.expanduser(folder)), workspace) is not None:
            settings = _on_top(settings, _placed(particular, workspace))
    check_network(flags)
    if flags.allow_hosts or flags.forward:
        settings = replace(settings, network=None)
    settings = _on_top(settings, flags)
    narrowing = _placed(_read(os.path.join(workspace, WORKSPACE_FILE), Settings), workspace)
    notices: list[str] = []
    return Resolved(_narrowed(settings, narrowing, workspace, notices), configuration.profiles, narrowing, notices)


def _narrowed(settings: Settings, wishes: Settings, workspace: str, notices: list[str]) -> Settings:
    changes: dict[str, Any] = {}
    for key, wish in _given(wishes):
        have = getattr(settings, key)
        ignored: object = None
        if key in ("deny", "hide"):
            changes[key] = tuple(dict.fromkeys((*(have or ()), *wish)))
        elif key in _CEILINGS:
            changes[key] = wish if have is None else min(have, wish)
        elif key == "operations":
            changes[key] = tuple(op for op in (ALL_OPERATIONS if have is None else have) if op in wish)
        elif key == "scope":
            pairs = [(one, other) for one in have or (workspace,) for other in wish]
            changes[key] = tuple(
                {max(pair, key=len): None for pair in pairs if below(*sorted(pair, key=len)) is not None}
            )
            if not changes[key]:
                raise WrongCall(f"{WORKSPACE_FILE}: `scope` has nothing in common with the run's: widen one of them")
        elif key in _GRANTS:
            granted, most = (spelled_out(each) if key == "allow_hosts" else each for each in (have or (), wish))
            changes[key] = tuple(grant for grant in granted if grant in most)
            if dropped := ", ".join(str(grant) for grant in granted if grant not in most):
                notices.append(f"{WORKSPACE_FILE} does not list {dropped} under `{key}`, so this run does not get it")
            if key == "allow_hosts" and settings.network == "open":
                changes["network"] = "none"
                notices.append(f"{WORKSPACE_FILE} limits `allow_hosts`, so this run does not get an open network")
            # A profile may yet give these two.
            if key not in ("allow_hosts", "env"):
                ignored = ", ".join(str(grant) for grant in wish if grant not in granted)
        elif key in ("scratch", "derived"):
            ignored = ", ".join(place for place in wish if place not in (have or ()))
        elif (key, wish) in (
            ("read_only", True),
            ("network", "none"),
            ("attest", True),
            ("witnessed", True),
            ("races", "refuse"),
        ):
            changes[key] = wish
        elif wish != (have or False):
            ignored = wish
        if ignored:
            notices.append(
                f"{WORKSPACE_FILE} asks for {key} = {ignored}. Only your own configuration or a flag grants that"
            )
    return replace(settings, **changes)
