"""What the administrator has set: guarded workspaces, and how much each user may store."""

import grp
import os
import pwd
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from journal.errors import WrongCall
from journal.files import read_toml
from journal.paths import below, path_fault, spell


class _File(msgspec.Struct, forbid_unknown_fields=True):
    max_user_gib: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    guarded: dict[str, list[str | int]] = {}


class Configuration(NamedTuple):
    guarded: Mapping[str, frozenset[int]]
    max_share_bytes: int | None


def read_configuration(path: str | None, flags: Sequence[str] = ()) -> Configuration:
    """`flags` are further guarded workspaces, each as DIR=USER,USER."""
    file = read_toml(path, _File, "broker configuration") if path else _File()
    given = list(file.guarded.items())
    for flag in flags:
        folder, _, names = flag.rpartition("=")
        if not os.path.isdir(folder):
            raise WrongCall(f"--guard {flag}: write DIR=USER[,USER], with a folder that the broker's user owns")
        given.append((os.path.realpath(folder), [*names.split(",")]))
    guarded: dict[str, frozenset[int]] = {}
    for folder, users in given:
        place = spell(os.fsencode(os.path.normpath(folder)))
        if not place.startswith("/") or path_fault(place[1:]):
            raise WrongCall(f"'{folder}' cannot be guarded: give the real, absolute path of a folder below /")
        if any(below(other, place) is not None or below(place, other) for other in guarded):
            raise WrongCall(f"{folder} overlaps another guarded folder")
        guarded[place] = frozenset(uid for user in users for uid in _uids(str(user).strip()))
    return Configuration(guarded, int(file.max_user_gib * 2**30) if file.max_user_gib else None)


def _uids(user: str) -> Iterable[int]:
    try:
        if not user.startswith("@"):
            return [int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid]
        group = grp.getgrnam(user[1:])
    except (KeyError, ValueError):
        raise WrongCall(f"a guarded folder names '{user}', and there is no such user or @group") from None
    return [each.pw_uid for each in pwd.getpwall() if each.pw_gid == group.gr_gid or each.pw_name in group.gr_mem]
