"""A repository's commits, trees and blobs.

Git only hands over raw objects. They are checked against their ids and compared here, since `git diff` obeys settings
and files such as .gitmodules that can hide a difference.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from journal.errors import BadEvidence, Undecidable, WrongCall
from journal.paths import join, path_fault, spell, split
from observer.admission.git.process import Conversation, conversation

# A few small trees that name each other many times can spell billions of paths.
MAX_COMPARED = 2_000_000
MAX_OBJECT_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_HEADER = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}) (\w+) (\d+)\n")

Kind = Literal["file", "executable", "link", "submodule", "tree"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "tree", 0o160000: "submodule"}


class Item(NamedTuple):
    kind: Kind
    id: str


class Objects:
    def __init__(self, git: Conversation) -> None:
        self._git = git
        self._trees: dict[str, dict[str, Item]] = {}

    def _find(self, name: str) -> tuple[str, bytes, int] | None:
        self._git.ask(os.fsencode(name) + b"\n")
        header = _HEADER.fullmatch(self._git.line())
        return (header[1].decode(), header[2], int(header[3])) if header else None

    def _body(self, id: str, type: bytes, size: int) -> Iterator[bytes]:
        hasher = hashlib.new("sha1" if len(id) == 40 else "sha256", b"%s %d\0" % (type, size))
        for start in range(0, size, _CHUNK_BYTES):
            hasher.update(chunk := self._git.read(min(_CHUNK_BYTES, size - start)))
            yield chunk
        self._git.read(1)
        if hasher.hexdigest() != id:
            raise BadEvidence(f"the repository is damaged: the object {id} holds something else")

    def chunks(self, id: str, type: bytes = b"blob") -> Iterator[bytes]:
        """To be read to the end, where the id is checked."""
        found = self._find(id)
        if found is None:
            raise Undecidable(f"the repository lacks the object {id}: fetch both commits without a filter")
        if found[1] != type:
            raise BadEvidence(f"the object {id} should be a {type.decode()}, but is a {found[1].decode()}")
        return self._body(id, type, found[2])

    def read(self, id: str, type: bytes = b"blob") -> bytes:
        return _whole(id, self.chunks(id, type))

    def commit(self, revision: str) -> "Commit":
        found = self._find(f"{revision}^{{commit}}")
        if found is None or found[1] != b"commit":
            raise WrongCall(f"'{revision}' is no commit of this repository. A shallow clone has to fetch it first")
        tree = _whole(found[0], self._body(*found)).partition(b"\n")[0].removeprefix(b"tree ")
        return Commit(self, found[0], Item("tree", tree.decode(errors="replace")))

    def listing(self, item: Item | None) -> dict[str, Item]:
        """Empty for anything but a tree."""
        if item is None or item.kind != "tree":
            return {}
        if item.id not in self._trees:
            self._trees[item.id] = _parse_tree(item.id, self.read(item.id, b"tree"))
        return self._trees[item.id]


def _whole(id: str, chunks: Iterator[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_OBJECT_BYTES:
            raise Undecidable(f"the object {id} is larger than {MAX_OBJECT_BYTES >> 20} MiB")
    return bytes(data)


def _parse_tree(id: str, data: bytes) -> dict[str, Item]:
    row = re.compile(rb"([0-7]{5,6}) ([^\0/]+)\0(.{%d})" % (len(id) // 2), re.DOTALL)
    items: dict[str, Item] = {}
    start = 0
    while start < len(data):
        match = row.match(data, start)
        mode = int(match[1], 8) if match else 0
        kind = _KINDS.get(mode & 0o170000)
        # Of two entries with one name, a checkout might take the one that was not compared.
        if not match or not kind or (name := spell(match[2])) in items:
            raise BadEvidence(f"the tree {id} is malformed, or holds one name twice")
        items[name] = Item("executable" if kind == "file" and mode & stat.S_IXUSR else kind, match[3].hex())
        start = match.end()
    return items


def _leaf(item: Item | None) -> Item | None:
    return None if item and item.kind == "tree" else item


class Commit:
    def __init__(self, objects: Objects, id: str, tree: Item) -> None:
        self.objects, self.id = objects, id
        self._folders = {"": objects.listing(tree)}

    def _listing(self, folder: str) -> dict[str, Item]:
        if folder not in self._folders:
            parent, name = split(folder)
            self._folders[folder] = self.objects.listing(self._listing(parent).get(name))
        return self._folders[folder]

    def at(self, path: str) -> Item | None:
        """None for a folder too: git tracks only what is in one."""
        folder, name = split(path)
        return _leaf(self._listing(folder).get(name))

    def differences(self, other: "Commit") -> Iterator[str]:
        """The paths at which the two hold something else. Equal folders are not opened."""
        pending, compared = [("", self._listing(""), other._listing(""))], 0
        while pending:
            folder, ours, theirs = pending.pop()
            compared += len(ours) + len(theirs)
            if compared > MAX_COMPARED:
                raise Undecidable(f"the folders that differ between the commits hold over {MAX_COMPARED:,} entries")
            for name in ours.keys() | theirs.keys():
                old, new = ours.get(name), theirs.get(name)
                if old == new:
                    continue
                if fault := path_fault(path := join(folder, name)):
                    raise BadEvidence(f"a commit holds '{path}', which no workspace can: {fault}")
                if _leaf(old) != _leaf(new):
                    yield path
                if any(inside := (self.objects.listing(old), self.objects.listing(new))):
                    pending.append((path, *inside))


@contextmanager
def open_objects(repository: str) -> Iterator[Objects]:
    with conversation(repository, "cat-file", "--batch") as git:
        yield Objects(git)
