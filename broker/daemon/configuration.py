"""What the administrator has set: guarded workspaces, how much each user may store, witnesses, the forensic key."""

import grp
import os
import pwd
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from broker.keeper.room import Retention
from journal.errors import WrongCall
from journal.files import read_toml
from journal.forensic_keys import read_public
from journal.log.heads import MAX_WITNESSES, Witness, check_witnesses
from journal.paths import below, path_fault, spell


class WitnessAddress(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[!-~]+\Z")]
    key: str
    operator: str = ""

    @property
    def pin(self) -> Witness:
        return Witness(self.key, self.operator)


class Witnessing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    operator: str = ""
    witnesses: Annotated[tuple[WitnessAddress, ...], Meta(max_length=MAX_WITNESSES)] = ()
    quorum: Annotated[int, Meta(ge=1)] | None = None
    witness_seconds: Annotated[float, Meta(gt=0, le=600)] = 10
    publish: Annotated[str, Meta(pattern=r"\A/")] | None = None

    def __post_init__(self) -> None:
        check_witnesses([witness.pin for witness in self.witnesses], self.needed)

    @property
    def needed(self) -> int:
        return self.quorum or len(self.witnesses)


class _File(Witnessing, frozen=True):
    max_user_gib: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    guarded: dict[str, list[str | int]] = {}
    storage: Retention = Retention()
    # A file, from the configuration's own folder.
    forensic_public_key: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")] | None = None


class Configuration(NamedTuple):
    guarded: Mapping[str, frozenset[int]]
    max_share_bytes: int | None
    witnessing: Witnessing
    # Names without an account. One person's leaving must not stop the broker for all.
    unknown: list[str]
    retention: Retention
    forensic_key: bytes | None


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
    unknown: list[str] = []
    for folder, users in given:
        place = spell(os.fsencode(os.path.normpath(folder)))
        if not place.startswith("/") or path_fault(place[1:]):
            raise WrongCall(f"'{folder}' cannot be guarded: give the real, absolute path of a folder below /")
        if any(below(other, place) is not None or below(place, other) for other in guarded):
            raise WrongCall(f"{folder} overlaps another guarded folder")
        found = {name: _uids(name) for user in users if (name := str(user).strip())}
        guarded[place] = frozenset(uid for uids in found.values() for uid in uids or ())
        unknown += (name for name, uids in found.items() if uids is None)
    share, key = int(file.max_user_gib * 2**30) if file.max_user_gib else None, file.forensic_public_key
    forensic_key = read_public(os.path.join(os.path.dirname(path), os.path.expanduser(key))) if path and key else None
    return Configuration(guarded, share, file, unknown, file.storage, forensic_key)


def _uids(user: str) -> list[int] | None:
    try:
        if not user.startswith("@"):
            return [int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid]
        group = grp.getgrnam(user[1:])
    except (KeyError, ValueError):
        return None
    # A directory service may not list its users, so members are looked up by name.
    members = (uid for name in group.gr_mem for uid in _uids(name) or ())
    return [*members, *(each.pw_uid for each in pwd.getpwall() if each.pw_gid == group.gr_gid)]
