"""The step before bubblewrap: namespaces in which the launcher, with no privilege, can mount views and listen.

It runs in a forked child. The descriptors go to the broker, so a sandbox needs neither fusermount nor a relay inside.
"""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from pathlib import Path

from journal.libc import checked, libc

FUSE_DEVICE = "/dev/fuse"
VIEW_TYPE = "fuse.observer"
_NEWNS, _NEWUSER, _NEWNET = 0x00020000, 0x10000000, 0x40000000
_NOSUID, _NODEV, _NOATIME, _RECURSIVE, _SLAVE = 2, 4, 1024, 16384, 1 << 19
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def mount(kind: str, place: str, flags: int = 0, options: str = "") -> None:
    result = libc.mount(b"observer", os.fsencode(place), kind.encode(), ctypes.c_ulong(flags), options.encode())
    checked(result, f"mount {kind} on {place}")


def unshare(flags: int) -> None:
    checked(libc.unshare(flags), "make a namespace")


def enter(*, own_network: bool) -> None:
    uid, gid = os.geteuid(), os.getegid()
    unshare(_NEWUSER | _NEWNS | (_NEWNET if own_network else 0))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    mount("none", "/", _RECURSIVE | _SLAVE)
    if own_network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def mount_view(workspace: str) -> int:
    """Over the workspace itself, so that nothing started from here has a path to the real one."""
    device = os.open(FUSE_DEVICE, os.O_RDWR)
    # In a user namespace, allow_other reaches only that namespace and those below it.
    options = f"fd={device},rootmode=40000,user_id={os.geteuid()},group_id={os.getegid()},allow_other"
    # Programs that run as root count on modes not stopping them, and the sandbox has taken the capability for that.
    options += ",default_permissions" if os.geteuid() else ""
    mount(VIEW_TYPE, workspace, _NOSUID | _NODEV | _NOATIME, options)
    return device


def listen(ports: Sequence[int]) -> list[int]:
    return [socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN).detach() for port in ports]


def can_nest() -> bool:
    """Whether an agent can start a sandbox of its own. Root's would need a capability to map uid 0."""
    return os.geteuid() != 0
