"""The paths and privileges that a process has, as the kernel shows them to the host."""

import os
from pathlib import Path

from isolation.mounts import mount_at, mounts_of
from isolation.processes import status_of
from probes.boundary.observations import Reach

_NAMESPACES = ("user", "pid", "mnt", "net", "ipc", "uts")


def reach_of(pid: int, *, confined: bool) -> Reach:
    """An unconfined process sees the host's own mounts, which are not for a bundle to list."""
    status = status_of(pid)
    own = [
        kind for kind in _NAMESPACES if os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    ]
    privileges = {
        "uid": status["Uid"].split()[1],
        "groups": " ".join(dict.fromkeys([status["Gid"].split()[1], *status["Groups"].split()])),
        "capabilities": status["CapPrm"].lstrip("0") or "none",
        "can gain privileges": "no" if status["NoNewPrivs"] == "1" else "yes",
        "seccomp filter": "yes" if status["Seccomp"] == "2" else "no",
        "own namespaces": " ".join(own) or "none",
    }
    if not confined:
        return Reach(privileges)
    devices = Path(f"/proc/{pid}/net/dev").read_text(errors="replace").splitlines()
    privileges["interfaces"] = " ".join(line.partition(":")[0].strip() for line in devices if ":" in line)
    mounts = mounts_of(pid)
    # A file that is covered has /dev/null on it.
    shown = [
        mount
        for mount in mounts
        if mount_at(mounts, mount.point) == mount and (mount.root != "/null" or mount.point == "/dev/null")
    ]
    return Reach(
        privileges,
        sorted(f"{mount.point} ({mount.type})" for mount in shown if mount.writable),
        sorted(mount.point for mount in shown if not mount.writable),
    )
