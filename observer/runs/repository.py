"""What a launcher needs to know of a git repository.

A repository's configuration can make git run code, so whatever reads objects runs in a sandbox with nothing to write.
"""

import os
import re
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import escape, glob
from hashlib import sha256
from pathlib import Path

from isolation.arguments import mount_arguments
from isolation.host import system_layout
from isolation.programs import host_program
from isolation.sandbox import SetUpFailed
from journal.authority import MAX_PATTERNS, Committed
from journal.errors import Refused
from journal.paths import below, spell
from observer.runs.installation import is_in_a_run

# How far back a version of a protected path counts as committed, beside the one at HEAD.
RECENT_COMMITS = 500
_GIT = "git -c safe.directory='*' -c core.fsmonitor= -c log.showSignature=false"
_RAW_CHANGE = re.compile(rb":(\d+) (\d+) ([0-9a-f]+) ([0-9a-f]+) \w+\0([^\0]+)\0")
_READ_BY_HOOKS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml")
_NAMING_COMMITS = ("HEAD", "refs", "packed-refs", "reftable", "shallow", "info/grafts", "objects/info/alternates")
_TICK_NS = 2_000_000_000
_LINK_MODE, _FILE_MODES = b"120000", (b"100644", b"100755")


def _pointer(path: Path, prefix: str = "") -> Path | None:
    """Where a one-line file of git's leads."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return (path.parent / os.fsdecode(file.read(4096)).removeprefix(prefix).rstrip("\r\n")).resolve()


def _git_config(git: str, cwd: str) -> list[tuple[str, str, str]]:
    """Origin, key and value of each setting. Reading them runs nothing."""
    command = [git, "config", "-z", "--show-origin", "--includes", "--list"]
    listed = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
    fields = os.fsdecode(listed).split("\0")
    settings = (
        (origin, *setting.partition("\n")[::2]) for origin, setting in zip(fields[::2], fields[1::2], strict=False)
    )
    return [(origin.removeprefix("file:"), key, value) for origin, key, value in settings]


def folders_of(top: str) -> tuple[Path | None, Path | None]:
    """A worktree's git folder, and the one that all worktrees have in common."""
    marker = Path(top, ".git")
    folder = marker if marker.is_dir() else _pointer(marker, "gitdir: ")
    common = folder and (_pointer(folder / "commondir") or folder.resolve())
    return (folder, common) if folder and common and os.path.isdir(common / "objects") else (None, None)


class Repository:
    """It may be none: then it has no folders, and nothing was committed."""

    def __init__(self, top: str) -> None:
        self.top = top
        self.folder, self.common = folders_of(top)
        self._git = host_program("git", [top, os.getcwd()])
        self.settings = _git_config(self._git, top) if self._git else []

    def value(self, key: str) -> str | None:
        return next((value for _, name, value in reversed(self.settings) if name == key), None)

    def outside_folder(self) -> str | None:
        """The git folder of a linked worktree or a submodule. It must name this one, since anybody can name it."""
        if not self.folder or not self.common or below(self.top, str(self.common)) is not None:
            return None
        if self.common != self.folder.resolve():
            is_ours = self.folder.parent.parent == self.common and _pointer(self.folder / "gitdir") == Path(
                self.top, ".git"
            )
        else:
            worktree = self.value("core.worktree")
            is_ours = worktree is not None and (self.common / worktree).resolve() == Path(self.top)
        return str(self.common) if is_ours else None

    def obeyed_paths(self) -> Iterator[str]:
        """Wherever this repository's hooks and settings really lie."""
        for origin, key, value in self.settings:
            yield os.path.join(self.top, origin)
            if key == "core.hookspath" or (key == "core.fsmonitor" and "/" in value):
                yield from _with_contents(os.path.join(self.top, os.path.expanduser(value)))
            elif key.startswith("include") and key.endswith(".path"):
                yield os.path.join(self.top, os.path.dirname(origin), os.path.expanduser(value))
        if self.common:
            yield from (hooks := _with_contents(str(self.common / "hooks")))
            if any(not hook.endswith(".sample") for hook in hooks[1:]):
                yield from (os.path.join(self.top, name) for name in _READ_BY_HOOKS)

    def _probe(self, script: str, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = ["/bin/sh", "-c", script, "sh", *arguments]
        if is_in_a_run():
            return subprocess.run(command, input=stdin, cwd=self.top, capture_output=True, check=False)
        git, bubblewrap = self._git, host_program("bwrap", [self.top, os.getcwd()])
        if not git or not bubblewrap:
            raise SetUpFailed("git and bubblewrap are needed to look into the repository")
        system = system_layout()
        shown = (os.path.dirname(os.path.dirname(os.path.realpath(git))), self.top, str(self.common))
        layout = system._replace(shown={**system.shown, **{path: path for path in shown if path != "/"}})
        sandbox = [bubblewrap, *mount_arguments(layout), "--unshare-net", "--new-session", "--chdir", self.top]
        environment = {"PATH": f"{os.path.dirname(os.path.realpath(git))}:/usr/bin:/bin"}
        return subprocess.run(
            [*sandbox, "--", *command], input=stdin, env=environment, capture_output=True, check=False
        )

    def state(self) -> str:
        """It changes whenever `committed` could give another answer: with any reference, graft or source of objects."""
        assert self.folder and self.common
        hasher = sha256(bytes(self.folder))
        pending = [os.path.realpath(top / name) for top in (self.folder, self.common) for name in _NAMING_COMMITS]
        for name in ("HEAD", "reftable"):
            pending += glob(f"{escape(str(self.common))}/worktrees/*/{name}")
        for path in pending:
            with suppress(OSError):
                status = os.stat(path)
                is_fresh = time.time_ns() - status.st_ctime_ns < _TICK_NS
                # A second change within one tick of the clock would leave the times as they are.
                hasher.update(os.urandom(16) if is_fresh else repr((path, status.st_ino, status.st_ctime_ns)).encode())
                if stat.S_ISDIR(status.st_mode) and not os.path.islink(path):
                    pending += (f"{path}/{name}" for name in sorted(os.listdir(path)))
        return hasher.hexdigest()

    def committed(self, patterns: Sequence[str]) -> tuple[Committed, ...] | None:
        """The versions that git holds of the paths that match, at HEAD and in recent commits. None if it cannot say."""
        if not self.common or not self._git:
            return ()
        globs = (pattern[1:] if pattern.startswith("/") else f"**/{pattern}" for pattern in patterns)
        pathspecs = [f":(glob){glob}{inside}" for glob in globs for inside in ("", "/**") if "\0" not in glob]
        diff = f"{_GIT} diff-tree -r -z --no-renames --no-commit-id"
        script = f"""{diff} "$({_GIT} hash-object -t tree /dev/null)" HEAD -- "$@"
            commits=$({_GIT} rev-list --all -n {RECENT_COMMITS}) && echo "$commits" | {diff} --stdin --root -- "$@" """
        if (listed := self._probe(script, *pathspecs)).returncode:
            return None
        changes = _RAW_CHANGE.findall(listed.stdout)
        found = dict.fromkeys(
            (path, mode == _LINK_MODE, blob)
            for old_mode, new_mode, old, new, path in changes
            for mode, blob in ((new_mode, new), (old_mode, old))
            if mode in (_LINK_MODE, *_FILE_MODES)
        )
        wanted = list(found)[:MAX_PATTERNS]
        names = b"".join(blob + b"\n" for *_, blob in wanted)
        output, start = self._probe(f"{_GIT} cat-file --batch", stdin=names).stdout if wanted else b"", 0
        versions = []
        for path, is_link, _ in wanted:
            if (end := output.find(b"\n", start)) < 0:
                break
            size, start = output[start:end].rpartition(b" ")[2], end + 1
            if size.isdigit():
                versions.append(Committed(spell(path), sha256(output[start : start + int(size)]).hexdigest(), is_link))
                start += int(size) + 1
        return tuple(dict.fromkeys(versions))

    def stray_copies(self, paths: Sequence[str]) -> list[str]:
        """Those of these files whose bytes git holds as an object, though no tracked file has them."""
        places = ((path, os.path.join(self.top, path)) for path in paths if "\n" not in path)
        files = [
            path
            for path, place in places
            if not os.path.islink(place) and os.path.isfile(place) and os.path.getsize(place)
        ]
        names = b"".join(b"./%s\n" % os.fsencode(path) for path in files)
        script = f"{_GIT} hash-object --no-filters --stdin-paths | {_GIT} cat-file --batch-check"
        answers = self._probe(script, stdin=names).stdout.splitlines() if files else []
        tracked = self._probe(f"{_GIT} ls-files -s").stdout if answers else b""
        held = (
            path
            for path, answer in zip(files, answers, strict=False)
            if b"blob" in answer and answer.split()[0] not in tracked
        )
        return [spell(os.fsencode(path)) for path in held]

    def tracked_paths(self) -> set[str]:
        """Those in its index or at HEAD."""
        listed = self._probe(f"{_GIT} ls-files -z && {{ {_GIT} ls-tree -r -z --name-only HEAD || true; }}")
        if listed.returncode:
            raise Refused(f"cannot tell what git tracks in {self.top}")
        return set(map(spell, listed.stdout.split(b"\0")))

    def known_paths(self) -> list[str]:
        """Every path that its index or its history holds."""
        listed = self._probe(
            f"{_GIT} ls-files -z && {_GIT} log --all --reflog -m --root -z --name-only --no-renames --format="
        )
        if listed.returncode:
            raise Refused(f"cannot tell what git holds in {self.top}: {os.fsdecode(listed.stderr).strip()}")
        return [spell(path) for path in set(listed.stdout.split(b"\0")) if path]


def _with_contents(path: str) -> list[str]:
    return [path, *(os.path.join(path, name) for name in (os.listdir(path) if os.path.isdir(path) else ()))]


def repositories_in(outermost: Repository) -> Iterator[Repository]:
    folders = [outermost.top]
    while folders:
        folder, is_one = folders.pop(), False
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == ".git":
                    is_one = True
                elif entry.is_dir(follow_symlinks=False) and entry.name not in ("node_modules", "site-packages"):
                    folders.append(entry.path)
        if is_one:
            yield outermost if folder == outermost.top else Repository(folder)
