"""What of the host a sandbox gets to see."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping

from isolation.arguments import Layout
from journal.paths import below

_SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_HARMLESS_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME")


def is_shown(path: str, places: Iterable[str]) -> bool:
    return any(below(place, path) is not None for place in places)


def lay_out(cwd: str, home: str, readable: Iterable[str], scripts: Mapping[str, str]) -> Layout:
    """System folders, and `readable` paths at their own places, beside a private HOME, /tmp and /run."""
    links = {path: os.readlink(path) for path in _SYSTEM if os.path.islink(path)}
    shown = {path: path for path in _SYSTEM if path not in links and os.path.isdir(path)}
    # Under its own name and its real one, since links elsewhere lead to either.
    spellings = {spelling for path in readable for spelling in (os.path.abspath(path), os.path.realpath(path))}
    for path in sorted(spellings):
        if not is_shown(path, (*shown, *links)):
            shown[path] = path
    private = [place for place in ("/tmp", "/var/tmp", "/run", home) if place != "/" and not is_shown(place, shown)]
    return cover(Layout(cwd, private, shown, links, scripts), _secrets_in("/etc"))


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
    """Nothing is inherited but the terminal's and the locale's settings, and the visible part of PATH."""
    host = os.environ
    kept = {name: value for name, value in host.items() if name in _HARMLESS_VARIABLES or name.startswith("LC_")}
    visible = (*layout.shown, *layout.links)
    path = [folder for folder in host.get("PATH", "").split(":") if is_shown(folder, visible)]
    search = dict.fromkeys([tools, *path, "/usr/local/bin", "/usr/bin", "/bin"])
    return kept | {"HOME": home, "PATH": ":".join(search)} | dict(granted)
