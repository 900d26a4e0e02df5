"""Establishing how a waiting sandbox is confined, from what the kernel reports and not from what its launcher says."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from isolation.mounts import Mount, mount_at, mounts_of, places_of
from isolation.namespaces import VIEW_TYPE
from isolation.processes import lineage, status_of
from journal.authority import Launch
from journal.errors import Exposed, Refused
from journal.intervals import Confinement

# A process with the machine's mounts as they are. A service's own hide the very paths that an inspection looks for.
ON_HOST = "1"
_NAMESPACES = ("user", "pid", "mnt", "net", "ipc", "uts")
_PRIVATE_FILE_SYSTEMS = {"tmpfs", "proc", "devpts", "mqueue"}
_HARMLESS_DEVICES = {"/null", "/zero", "/full", "/random", "/urandom", "/tty"}
# The kernel puts a tunnel driver's fallback device into every new namespace. It is down, and leads nowhere.
_INERT_INTERFACES = {
    b"lo",
    b"sit0",
    b"tunl0",
    b"gre0",
    b"gretap0",
    b"erspan0",
    b"ip6tnl0",
    b"ip6gre0",
    b"ip_vti0",
    b"ip6_vti0",
}


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise Refused(f"the sandbox is not confined: {fault}")


def init_of(pid: int, launcher: int) -> int:
    """The first process of the pid namespace that `launcher` made, and that `pid` lives in."""
    family = dict(lineage(pid))
    _require(launcher in family and pid != launcher, "its launcher did not start it")
    depth = len(family[launcher]["NSpid"].split())
    inside = [(member, ids) for member, status in family.items() if len(ids := status["NSpid"].split()) > depth]
    _require(bool(inside) and inside[-1][1][-1] == "1", "it has no pid namespace of its own")
    return inside[-1][0]


class Claim(NamedTuple):
    """What a launcher says that it has built."""

    launch: Launch
    workspaces: Sequence[str]
    # For each workspace that is a view, the number of the FUSE connection that the broker serves, if it is known.
    views: Mapping[str, str | None]


def inspect_sandbox(pid: int, launcher: int, claim: Claim, on_host: str = "self") -> Confinement:
    """`pid` waits in the sandbox, and the process `on_host` has the machine's own mounts."""
    init = init_of(pid, launcher)
    for member in {pid, init}:
        status = status_of(member)
        _require(not any(int(status[kind], 16) for kind in ("CapInh", "CapPrm", "CapEff")), "it holds capabilities")
        _require(status["NoNewPrivs"] == "1", "it can gain privileges")
        _require(status["Seccomp"] == "2", "it has no seccomp filter")
    mounts, host = mounts_of(pid), mounts_of(on_host)
    outside = host + mounts_of(launcher)
    kinds = tuple(kind for kind in _NAMESPACES if kind != "net" or claim.launch.network != "open")
    namespaces = _own_namespaces(pid, launcher, kinds, mounts, outside)
    if "net" in kinds:
        with open(f"/proc/{pid}/net/dev", "rb") as file:
            interfaces = {line.partition(b":")[0].strip() for line in file if b":" in line}
        _require(interfaces <= _INERT_INTERFACES, "it has a network interface")
    if status_of(pid)["Uid"].split()[1] == "0":
        # They obey uid 0 without any capability, and one of them names a program to run on the host.
        settings = mount_at(mounts, "/proc/sys/kernel")
        _require(
            not settings or not settings.writable or settings.type != "proc", "it can change the kernel's settings"
        )
    _check_descriptors(pid)
    _check_mounts(mounts, host, {mount.device for mount in outside}, claim)
    return Confinement(namespaces, "none", claim.launch.workspace, claim.launch.network)


def _check_mounts(mounts: list[Mount], host: list[Mount], shared_devices: set[str], claim: Claim) -> None:
    views = []
    for workspace in claim.workspaces:
        if workspace in claim.views:
            view = mount_at(mounts, workspace)
            _require(_is_view(view, workspace, claim.views[workspace]), f"it does not see the view at {workspace}")
            views.append(view)
        else:
            _require(workspace in places_of(workspace, host, mounts), f"it does not see the workspace at {workspace}")
    for mount in mounts:
        private = mount.type in _PRIVATE_FILE_SYSTEMS and mount.device not in shared_devices
        declared = mount in views or mount.point in (*claim.launch.scratch, claim.launch.home)
        _require(not mount.writable or private or declared or _is_device(mount), f"it can write to {mount.point}")
    for place in (place for workspace in claim.workspaces for place in places_of(workspace, host, mounts)):
        holder = mount_at(mounts, place)
        _require(not holder or not holder.writable, f"it can write to the real workspace at {place}")
    proc = mount_at(mounts, "/proc")
    _require(not proc or proc.type != "proc" or proc.device not in shared_devices, "it sees the host's processes")


def check_hidden(pid: int, hidden: Sequence[str], on_host: str = "self") -> None:
    """That a sandbox sees none of these paths of the host. Any user can establish this."""
    mounts, host = mounts_of(pid), mounts_of(on_host)
    if exposed := [place for path in hidden for place in places_of(path, host, mounts)]:
        raise Exposed(f"the sandbox can reach {', '.join(exposed)}", tuple(exposed))


def _is_view(mount: Mount | None, workspace: str, connection: str | None) -> bool:
    if not mount or (mount.type, mount.root, mount.point) != (VIEW_TYPE, "/", workspace):
        return False
    return connection is None or mount.device == f"0:{connection}"


def _is_device(mount: Mount) -> bool:
    if mount.point == "/dev/console":
        return mount.type == "devpts" and mount.root[1:].isdigit()
    return mount.point == "/dev" + mount.root and mount.root in _HARMLESS_DEVICES


def _own_namespaces(
    pid: int, launcher: int, kinds: tuple[str, ...], mounts: list[Mount], outside: list[Mount]
) -> tuple[str, ...]:
    others: tuple[int | str, ...] = (launcher, "self")
    try:
        for kind in kinds:
            theirs = {os.readlink(f"/proc/{other}/ns/{kind}") for other in others}
            _require(os.readlink(f"/proc/{pid}/ns/{kind}") not in theirs, f"it has no {kind} namespace of its own")
    except PermissionError:
        pass
    else:
        return kinds

    # Of another user's process the kernel shows less: nothing about its IPC and UTS namespaces.
    def uid_map(process: int | str) -> list[bytes]:
        with open(f"/proc/{process}/uid_map", "rb") as file:
            return file.read().split()

    def network(process: int | str) -> int:
        return os.stat(f"/proc/{process}/net/dev").st_ino

    _require(uid_map(pid) not in map(uid_map, others), "it has no user namespace of its own")
    _require("net" not in kinds or network(pid) not in map(network, others), "it has no net namespace of its own")
    _require({m.id for m in mounts}.isdisjoint(m.id for m in outside), "it has no mnt namespace of its own")
    return tuple(kind for kind in kinds if kind not in ("ipc", "uts"))


def _check_descriptors(pid: int) -> None:
    """Through `/proc/self/fd`, a file can be reopened for writing and a folder can be entered."""
    with suppress(PermissionError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                mode = os.stat(f"/proc/{pid}/fd/{name}").st_mode
                _require(
                    not stat.S_ISREG(mode) and not stat.S_ISDIR(mode), f"descriptor {name} leads to the host's files"
                )
