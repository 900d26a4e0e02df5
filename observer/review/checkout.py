"""Writing a recorded tree into a new folder."""

import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from contextlib import closing
from typing import BinaryIO

from msgspec.structs import replace

from broker.worker.folders import NOREPLACE, rename
from broker.worker.local import LocalWorker
from journal.entries import Entry
from journal.errors import Damaged, Refused
from journal.paths import join, spell, unspell
from journal.tree.nodes import EMPTY
from journal.tree.tree import Source, Tree
from observer.review.contents import Contents

_AT_FDCWD = -100
_SPECIAL = {"fifo": stat.S_IFIFO, "socket": stat.S_IFSOCK}


def check_out(entries: Mapping[str, Entry], root: str, contents: Contents, target: str, *, partial: bool) -> list[str]:
    """The folder appears whole or not at all. Returns the paths that could not be made, if `partial` permits any."""
    draft = os.fsencode(tempfile.mkdtemp(prefix=".observer-checkout-", dir=os.path.dirname(target)))
    try:
        unmade = _fill(draft, entries, contents)
        if unmade and not partial:
            what = f"{len(unmade)} paths, such as '{unmade[0]}', are neither stored nor in the workspace any more"
            raise Refused(f"{what}, or cannot be made: --partial writes the rest")
        if not unmade and (found := _root_of(draft, entries)) != root:
            raise Damaged(f"what was written has the root {found}, and the record says {root}")
        for path, entry in reversed(list(entries.items())):
            if (
                entry.type != "link"
                and entry.mode != _readable(entry)
                and os.path.lexists(place := draft + b"/" + unspell(path))
            ):
                os.chmod(place, entry.mode & ~0o6000 if entry.type == "file" else entry.mode)
        os.umask(umask := os.umask(0))
        os.chmod(draft, 0o777 & ~umask)
        rename(_AT_FDCWD, draft, _AT_FDCWD, os.fsencode(target), NOREPLACE)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    return unmade


def _readable(entry: Entry) -> int:
    """The mode that it has until it has been read back."""
    return entry.mode | 0o700 if entry.type == "folder" else entry.mode & 0o1777 | 0o400


def _fill(top: bytes, entries: Mapping[str, Entry], contents: Contents) -> list[str]:
    places = {path: top + b"/" + unspell(path) for path in entries}
    first: dict[str, tuple[str, int]] = {}
    for path, entry in entries.items():
        if entry.type == "folder":
            os.mkdir(places[path])
        elif entry.type == "link":
            os.symlink(unspell(entry.target), places[path])
        elif entry.type in _SPECIAL:
            os.mknod(places[path], _SPECIAL[entry.type])
        elif entry.sha256:
            first.setdefault(entry.sha256, (path, entry.size))

    def target(sha256: str) -> BinaryIO:
        return open(places[first[sha256][0]], "wb")

    missing, unmade = contents.copy(first, target, tree_first=True), []
    for path, entry in entries.items():
        if entry.sha256 in missing or entry.type in ("device", "opaque"):
            unmade.append(path)
            if os.path.lexists(places[path]):
                os.unlink(places[path])
            continue
        if entry.sha256 and first[entry.sha256][0] != path:
            shutil.copyfile(places[first[entry.sha256][0]], places[path])
        if entry.type != "link":
            os.chmod(places[path], _readable(entry))
    return unmade


def _root_of(top: bytes, entries: Mapping[str, Entry]) -> str:
    with closing(LocalWorker(spell(top))) as worker:
        findings = worker.survey()
    tree = Tree(Source(lambda _: EMPTY), EMPTY)
    for listing in findings.listings:
        found = dict(listing.entries)
        for name, entry in found.items():
            if entry and (wanted := entries.get(join(listing.folder, name))) and entry.mode == _readable(wanted):
                found[name] = replace(entry, mode=wanted.mode)
        tree = tree.merge(listing.folder, found)
    return tree.root
