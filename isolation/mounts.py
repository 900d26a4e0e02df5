"""A process's mount table, and where in it a file of the host can be seen."""

import os
import re
from typing import NamedTuple

from journal.paths import below, spell


class Mount(NamedTuple):
    id: int
    parent: int
    device: str
    # What is mounted, as a path within its file system, and where.
    root: str
    point: str
    writable: bool
    type: str


def _path(field: bytes) -> str:
    return spell(re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), field))


def mounts_of(pid: int | str) -> list[Mount]:
    mounts = []
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        for line in file:
            fields = line.split(b" ")
            number, parent, device, root, point, options = fields[:6]
            kind = fields[fields.index(b"-", 6) + 1].decode(errors="replace")
            writable = b"rw" in options.split(b",")
            mounts.append(Mount(int(number), int(parent), device.decode(), _path(root), _path(point), writable, kind))
    return mounts


def mount_at(mounts: list[Mount], path: str) -> Mount | None:
    """The mount that a lookup of `path` ends in: at each step, the first one that it meets on its way down."""
    along = [mount for mount in mounts if below(mount.point, path) is not None]
    ids = {mount.id for mount in along}
    found, candidates = None, [mount for mount in along if mount.parent not in ids or mount.parent == mount.id]
    while candidates:
        found = min(candidates, key=lambda mount: len(mount.point))
        candidates = [mount for mount in along if mount.parent == found.id != mount.id]
    return found


def _rebase(path: str, old: str, new: str) -> str | None:
    inner = below(old, path)
    return None if inner is None else os.path.join(new, inner) if inner else new


def places_of(path: str, host: list[Mount], sandbox: list[Mount]) -> list[str]:
    """Where the sandbox shows the host's `path` or a part of it."""
    home = mount_at(host, path)
    source = home and _rebase(path, home.point, home.root)
    if not home or not source:
        return []
    places = []
    for mount in sandbox:
        if mount.device == home.device:
            place = mount.point if below(source, mount.root) else _rebase(source, mount.root, mount.point)
            if place and mount_at(sandbox, place) == mount:
                places.append(place)
    return places
