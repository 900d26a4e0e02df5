"""Keeping an agent from making the host's git run its code: through hooks, configuration or a redirected git folder.

Paths here are absolute, since a workspace may itself be a git folder.
"""

import posixpath
import re
from collections.abc import Callable
from typing import Literal

from journal.entries import Entry
from journal.errors import Denied
from journal.paths import below, is_gits_own, spell

MAX_READ_BYTES = 1 << 20

# `stray` is a file named config outside any git folder. With a few more files beside it, git would obey it.
Role = Literal["hook", "config", "gitfile", "commondir", "stray"]

# A repository, a submodule's or a worktree's. A branch may be named like any of the files in it.
_GIT_FOLDER = r"\.git(?:/(?:modules|worktrees)(?:/(?!refs/(?:heads|remotes|tags)/)[^/]+)+)?"
_SERVER_HOOKS = "pre-receive|update|proc-receive|post-receive|post-update|reference-transaction|push-to-checkout"
_STRAY_HOOK = rf"(?<!/refs/heads)(?<!/refs/tags)/hooks/(?:{_SERVER_HOOKS}|pre-auto-gc|post-index-change)"
_ROLES: tuple[tuple[Role, str], ...] = (
    (
        "hook",
        rf"{_GIT_FOLDER}/hooks/.*(?<!\.sample)|{_STRAY_HOOK}",
    ),
    ("config", rf"{_GIT_FOLDER}/config(?:\.worktree)?"),
    ("commondir", "/commondir"),
    ("gitfile", r"/\.git"),
    ("stray", r"/config"),
)
_ROLE = re.compile("|".join(rf"(?P<{role}>(?:{pattern})\Z)" for role, pattern in _ROLES), re.DOTALL)
_GUARDED_FOLDER = re.compile(rf"/{_GIT_FOLDER}\Z", re.DOTALL)

_SAFE_SETTINGS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
        |eol|safecrlf|sparsecheckout(cone)?|quotepath|untrackedcache|compression|longpaths|abbrev|commitgraph)
    |user\.(name|email)|init\.defaultbranch|(commit|tag)\.gpgsign|(gc|maintenance)\.(auto|autodetach)|index\.sparse
    |branch\..+\.(remote|pushremote|merge|rebase|description|vscode-merge-base)
    |remote\..+\.(url|pushurl|fetch|push|tagopt|mirror|prune|promisor|partialclonefilter|gh-resolved)
    |submodule\.(.+\.url|(.+\.)?active)|extensions\.(objectformat|worktreeconfig|refstorage|partialclone)
    |pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|merge\.(ff|conflictstyle)|rerere\.enabled
    |rebase\.(autostash|autosquash)|lfs\.repositoryformatversion|(advice|color)\..+""",
    re.VERBOSE,
)
_RUNS_CODE = re.compile(
    rb"\[\s*(core|alias|include|includeif|filter|diff|merge|pager|credential|gpg|hook|remote|uploadpack)\b", re.I
)
_SECTION = re.compile(r'\s*\[([A-Za-z0-9.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\]\s*([#;].*)?')
_SETTING = re.compile(r"\s*([A-Za-z][A-Za-z0-9-]*)\s*(?:=(.*)|[#;].*)?")


def role_of(path: str) -> Role | None:
    if "hooks/" not in path and not path.endswith(("config", "config.worktree", "commondir", ".git")):
        return None
    match = _ROLE.search(path)
    return match.lastgroup if match else None  # type: ignore[return-value]


def denial(path: str, why: str) -> Denied:
    return Denied("protected", f"'{path}' {why}; --allow '/{path}' lifts that")


def hook_denial(path: str) -> Denied:
    return denial(path, "is a git hook, which would run on the host")


def check_change(
    workspace: str, path: str, before: Entry | None, after: Entry | None, read: Callable[[Entry], bytes]
) -> None:
    """`path` lies in `workspace`, and `read` gives the bytes of either version."""
    absolute = f"{workspace}/{path}"
    role = role_of(absolute)
    if after and after.type == "link" and (is_gits_own(absolute) or role not in (None, "stray")):
        # `git init` finds out whether links work by making one, which leads to a neighbour that is guarded alike.
        if after.target != "testing" or not re.search(r"/t\w{6}\Z", absolute):
            raise denial(path, "cannot be a link, which would lead git to files that are not guarded")
        return
    if role is None:
        return
    old, new = (entry if entry and entry.type != "folder" else None for entry in (before, after))
    if not old and not new:
        return
    if role == "hook":
        raise hook_denial(path)

    def text(entry: Entry | None) -> bytes:
        if entry and entry.size > MAX_READ_BYTES:
            raise denial(path, "is too large to be checked")
        return read(entry) if entry and entry.type == "file" else b""

    if role == "gitfile":
        target = spell(text(new).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
        if target and not _GUARDED_FOLDER.search(_resolve(absolute, target)):
            raise denial(path, "would point git at a folder whose hooks are not guarded")
    elif role == "commondir":
        if text(new).strip() not in (b"", b"../..") or (new and ".git/worktrees/" not in absolute):
            raise denial(path, "would point git at a folder whose hooks are not guarded")
    elif role == "config" or _RUNS_CODE.search(text(new)):
        was, now = (_risky_settings(text(entry), workspace, absolute) for entry in (old, new))
        if was != now:
            setting = next((line for line in now + was if now.count(line) != was.count(line)), "their order")
            raise denial(path, f"would change a git setting that can run code on the host ({setting[:80]})")


def _resolve(file: str, target: str) -> str:
    """Only leading `..` are resolved: a later one could climb out of a link."""
    inner = re.sub(r"\A(\.\./)*", "", target)
    return "" if ".." in inner.split("/") else posixpath.normpath(posixpath.join(posixpath.dirname(file), target))


def _risky_settings(config: bytes, workspace: str, path: str) -> list[str]:
    """In order, all but the settings that are known to be harmless. A line that is at all unusual counts as risky."""
    risky, section, continued = [], "", False
    for line in config.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").split("\n"):
        follows, continued = continued, line.endswith("\\")
        if follows or continued:
            risky.append(f"{section}: {line!a}")
        elif header := _SECTION.fullmatch(line):
            section = header[1].lower() + (f".{header[2]}" if header[2] is not None else "")
        elif setting := _SETTING.fullmatch(line):
            key, value = f"{section}.{setting[1].lower()}", (setting[2] or "").strip()
            if not _is_safe(key, value, workspace, path):
                risky.append(f"{key} = {value}".encode(errors="backslashreplace").decode())
        elif line.strip()[:1] not in ("", "#", ";"):
            risky.append(f"{section}: {line!a}")
            section = "?" if "[" in line else section
    return risky


def _is_safe(key: str, value: str, workspace: str, path: str) -> bool:
    if key == "core.worktree":
        return ".git/modules/" in path and bool(below(workspace, _resolve(path, value))) and value.startswith("../")
    # `helper::address` runs a program, and a leading dash would be an option to ssh.
    plain = value.replace('"', "")
    is_address = key.endswith(("url", "remote"))
    return bool(_SAFE_SETTINGS.fullmatch(key)) and not (is_address and re.match(r"-|[\w+.-]*::", plain))
