"""Bubblewrap's arguments, from one pure function. Each namespace is asked for outright, so none is skipped."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

GATE_FD = 3
# The agent starts only on a positive word. Bubblewrap's own --block-fd also lets it go when the launcher dies.
_GATE = f'echo >&{GATE_FD} && read -r _ <&{GATE_FD} && exec "$@" {GATE_FD}>&-'
_NAMESPACES = ("user", "pid", "net", "ipc", "uts")


class Layout(NamedTuple):
    """What a sandbox shows. All that comes from the host is read-only."""

    cwd: str
    # Empty, writable and gone after the run.
    private: Sequence[str]
    # Place in the sandbox -> path on the host.
    shown: Mapping[str, str]
    links: Mapping[str, str]
    # Place -> text. Bubblewrap reads them from the descriptors after the gate's, in order.
    scripts: Mapping[str, str] = {}
    covered_folders: Sequence[str] = ()
    covered_files: Sequence[str] = ()


def bubblewrap_arguments(layout: Layout, command: Sequence[str]) -> list[str]:
    arguments = [f"--unshare-{namespace}" for namespace in _NAMESPACES]
    arguments += ["--cap-drop", "ALL", "--die-with-parent", "--new-session", "--hostname", "observer"]
    arguments += ["--proc", "/proc", "--dev", "/dev"]
    mounts = [(place, ["--tmpfs", place]) for place in layout.private]
    mounts += [(place, ["--symlink", target, place]) for place, target in layout.links.items()]
    mounts += [(place, ["--ro-bind", source, place]) for place, source in layout.shown.items()]
    # Outer places first, so that none hides a place inside it.
    for _, mount in sorted(mounts, key=lambda mount: mount[0].rstrip("/").count("/")):
        arguments += mount
    for fd, place in enumerate(layout.scripts, GATE_FD + 1):
        arguments += ["--perms", "0555", "--file", str(fd), place]
    for place in layout.covered_files:
        arguments += ["--ro-bind", "/dev/null", place]
    for place in layout.covered_folders:
        arguments += ["--tmpfs", place, "--remount-ro", place]
    return [*arguments, "--chdir", layout.cwd, "--", "/bin/sh", "-c", _GATE, "observer", *command]
