"""What of the host a sandbox gets to see."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping

from isolation import toolchains
from isolation.arguments import Layout
from isolation.programs import passes_through
from journal.paths import is_within

_SYSTEM = (
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/sys/devices/system/cpu",
)
# Mounted on demand, and such a mount would arrive in the sandbox writable.
_BINARY_FORMATS = "/proc/sys/fs/binfmt_misc"
_HARMLESS_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME", "SHELL")
_GIT_IDENTITY = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")


def system_layout() -> Layout:
    links = {path: os.readlink(path) for path in _SYSTEM if os.path.islink(path)}
    shown = {path: path for path in _SYSTEM if path not in links and os.path.isdir(path)}
    controls = {path: path for path in _kernel_controls()}
    covered = [_BINARY_FORMATS] if controls and os.path.isdir(_BINARY_FORMATS) else []
    return Layout(["/tmp", "/var/tmp", "/run"], shown | controls, links, covered_folders=covered)


def _kernel_controls() -> Iterator[str]:
    """What in /proc obeys uid 0 without any capability, such as the sysctl that names a program for core dumps.

    Others cannot write there, and could start no sandbox of their own below a /proc that is partly covered.
    """
    if os.geteuid() == 0:
        for entry in os.scandir("/proc"):
            is_global = not entry.name.isdecimal() and not entry.is_symlink()
            if is_global and (entry.is_dir() or entry.stat().st_mode & stat.S_IWUSR):
                yield entry.path


def lay_out(
    home: str,
    readable: Iterable[str],
    writable: Mapping[str, str],
    files: Mapping[str, str],
    workspaces: Collection[str],
) -> Layout:
    """System folders, and `readable` paths at their own places, beside a private HOME, /tmp and /run."""
    system = system_layout()
    shown, views = dict(system.shown), [place for place, source in writable.items() if place == source]
    # An agent can make a link in a workspace lead anywhere. The rest is shown under its own name and its real one.
    sound = [path for path in set(readable) if not passes_through(path, workspaces)]
    for path in sorted({*map(os.path.abspath, sound), *map(os.path.realpath, sound)}):
        if not is_within(path, (*shown, *system.links, *views)):
            shown[path] = path
    private = [
        place for place in (*system.private, home) if place not in ("/", *writable) and not is_within(place, shown)
    ]
    placeable = {place: text for place, text in files.items() if not is_within(place, shown)}
    return cover(system._replace(private=private, shown=shown, writable=writable, files=placeable), _secrets_in("/etc"))


def cover(layout: Layout, places: Iterable[str]) -> Layout:
    folders, files = list(layout.covered_folders), list(layout.covered_files)
    for place in places:
        (folders if os.path.isdir(place) else files).append(place)
    return layout._replace(covered_folders=folders, covered_files=files)


def _secrets_in(folder: str) -> Iterator[str]:
    """What this user can read and others cannot. A sandbox keeps the user's own rights, and root's include these."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.is_symlink():
            continue
        try:
            mode = entry.stat().st_mode
        except OSError:
            continue
        if not mode & stat.S_IROTH or stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
            if os.access(entry.path, os.R_OK):
                yield entry.path
        elif stat.S_ISDIR(mode):
            yield from _secrets_in(entry.path)


def environment(layout: Layout, home: str, tools: str, granted: Mapping[str, str]) -> dict[str, str]:
    """Nothing is inherited but the settings of terminal, locale and toolchains, and the visible part of PATH."""
    host, inherited = os.environ, (*_HARMLESS_VARIABLES, *_GIT_IDENTITY, *toolchains.VARIABLES)
    kept = {name: value for name, value in host.items() if name in inherited or name.startswith("LC_")}
    visible = (*layout.shown, *layout.links, *(place for place in layout.writable if place != home))
    path = [folder for folder in host.get("PATH", "").split(":") if is_within(folder, visible)]
    search = dict.fromkeys([tools, *path, "/usr/local/bin", "/usr/bin", "/bin"])
    return kept | {"HOME": home, "PATH": ":".join(search)} | dict(granted)
