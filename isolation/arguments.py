"""Bubblewrap's arguments, from one pure function. Each namespace is asked for outright, so none is skipped."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Bubblewrap finds these open: the gate, the seccomp filter, and from there on the texts of `Layout.files`.
GATE_FD, FILTER_FD = 3, 4
# The network namespace is made one step earlier, by `isolation.namespaces`.
_NAMESPACES = ("user", "pid", "ipc", "uts")


class Layout(NamedTuple):
    """What a sandbox shows. Mappings lead from a place in the sandbox to a path on the host, a target or a text."""

    # Empty, writable and gone after the run.
    private: Sequence[str]
    shown: Mapping[str, str]
    links: Mapping[str, str]
    writable: Mapping[str, str] = {}
    files: Mapping[str, str] = {}
    covered_folders: Sequence[str] = ()
    covered_files: Sequence[str] = ()


def mount_arguments(layout: Layout) -> list[str]:
    arguments = [f"--unshare-{namespace}" for namespace in _NAMESPACES]
    arguments += [
        "--cap-drop",
        "ALL",
        "--die-with-parent",
        "--hostname",
        "observer",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]
    mounts = [(place, ["--tmpfs", place]) for place in layout.private]
    mounts += [(place, ["--symlink", target, place]) for place, target in layout.links.items()]
    mounts += [(place, ["--ro-bind", source, place]) for place, source in layout.shown.items()]
    mounts += [(place, ["--bind", source, place]) for place, source in layout.writable.items()]
    # Outer places first, so that none hides a place inside it.
    for _, mount in sorted(mounts, key=lambda mount: mount[0].rstrip("/").count("/")):
        arguments += mount
    for fd, place in enumerate(layout.files, FILTER_FD + 1):
        arguments += ["--perms", "0755", "--file", str(fd), place]
    for place in layout.covered_files:
        arguments += ["--ro-bind", "/dev/null", place]
    for place in layout.covered_folders:
        arguments += ["--tmpfs", place, "--remount-ro", place]
    return arguments


def bubblewrap_arguments(layout: Layout, init: Sequence[str]) -> list[str]:
    return [*mount_arguments(layout), "--seccomp", str(FILTER_FD), "--as-pid-1", "--chdir", "/", "--", *init]
