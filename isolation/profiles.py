"""Profiles: what a known agent needs of HOME, the environment and the network. `profiles.toml` explains the fields."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

# Relative, and with no way up.
HomePath = Annotated[str, Meta(pattern=r"\A(?!/)(?!(.*/)?\.\.(/|\Z)).+\Z")]


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    commands: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    providers: dict[str, str] = {}
    variables: tuple[str, ...] = ()
    set: dict[str, str] = {}
    copy: tuple[HomePath, ...] = ()
    returns: tuple[HomePath, ...] = ()
    # How to switch off the agent's own sandbox, for where one cannot start inside another.
    inner_sandbox: str = ""
    attest: bool = False

    def hosts_for(self, variables: Mapping[str, str]) -> list[str]:
        return [*self.hosts, *(host for key, host in self.providers.items() if key in variables)]

    def in_folder(self, cwd: str) -> "Profile":
        project = re.sub("[^A-Za-z0-9]", "-", cwd)
        copy, returns = (
            tuple(path.replace("{project}", project) for path in paths) for paths in (self.copy, self.returns)
        )
        return msgspec.structs.replace(self, copy=copy, returns=returns)


def shipped_profiles() -> dict[str, Profile]:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, Profile])


def profile_for(command: str, profiles: Mapping[str, Profile]) -> str | None:
    name = os.path.basename(command)
    return next(
        (key for key, profile in reversed(list(profiles.items())) if name in (profile.commands or (key,))), None
    )
