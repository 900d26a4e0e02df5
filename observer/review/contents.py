"""Getting a version's bytes. The broker stores only what it wrote or replaced: the rest may still be in the tree."""

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import BinaryIO

from broker.protocol.replies import Done
from broker.protocol.review import MAX_CONTENTS, NOT_STORED, AskContents, Scope
from broker.worker.folders import entered, open_file
from journal.entries import Entry
from journal.errors import Damaged
from journal.paths import below, spell, split, unspell
from observer.client.blocking import Client
from observer.client.core import Call
from observer.review.queries import batches

# What is compared or merged is held in memory.
MAX_READ_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20

# Gives an empty file for the content with this digest. It may be asked again, if the first try had other bytes.
Target = Callable[[str], AbstractContextManager[BinaryIO]]


def open_in(workspace: str, path: str) -> BinaryIO:
    """An agent may have left a link or a FIFO there, and neither is followed or waited for."""
    top = os.open(unspell(workspace), os.O_PATH | os.O_DIRECTORY)
    try:
        with entered(top, split(path)[0]) as folder:
            return open(open_file(folder, unspell(split(path)[1]))[0], "rb")
    finally:
        os.close(top)


class Contents:
    def __init__(self, client: Client, scope: Scope) -> None:
        self._client, self._scope = client, scope

    def read(self, versions: Iterable[tuple[str, Entry | None]]) -> dict[str, bytes]:
        """By digest, without those that are too large or cannot be found. Each version comes with a likely path."""
        wanted = {e.sha256: (path, e.size) for path, e in versions if e and e.sha256 and e.size <= MAX_READ_BYTES}
        files: dict[str, io.BytesIO] = {}

        def target(sha256: str) -> AbstractContextManager[BinaryIO]:
            files[sha256] = io.BytesIO()
            return nullcontext(files[sha256])

        missing = self.copy(wanted, target)
        return {sha256: file.getvalue() for sha256, file in files.items() if sha256 not in missing}

    def copy(self, wanted: Mapping[str, tuple[str, int]], target: Target, *, tree_first: bool = False) -> set[str]:
        """`wanted` leads from digests to a likely path and the size. Returns those that are nowhere."""
        missing = [
            sha256
            for sha256, (path, _) in wanted.items()
            if not tree_first or not self._from_tree(path, sha256, target)
        ]
        unstored: list[str] = []
        for batch in batches(missing, MAX_CONTENTS):
            sink = self._receive(batch, target, unstored)
            next(sink)
            request = AskContents(self._scope.workspace, self._scope.interval, tuple(batch))
            self._client.perform(Call(request, Done, sink=sink.send))
        return {
            sha256
            for sha256 in unstored
            if not any(self._from_tree(path, sha256, target) for path in self._places(*wanted[sha256]))
        }

    @staticmethod
    def _receive(digests: Iterable[str], target: Target, unstored: list[str]) -> Generator[None, bytes, None]:
        held = memoryview(b"")
        for sha256 in digests:
            while len(held) < 8:
                held = memoryview(bytes(held) + (yield))
            left, held, hasher = int.from_bytes(held[:8]), held[8:], hashlib.sha256()
            if left == NOT_STORED:
                unstored.append(sha256)
                continue
            with target(sha256) as file:
                while left:
                    held = held or memoryview((yield))
                    piece, held = held[:left], held[left:]
                    left -= len(piece)
                    hasher.update(piece)
                    file.write(piece)
            if hasher.hexdigest() != sha256:
                raise Damaged(f"the stored content {sha256} has other bytes: run `observer fsck`")
        yield

    def _from_tree(self, path: str, sha256: str, target: Target) -> bool:
        hasher = hashlib.sha256()
        try:
            source = open_in(self._scope.workspace, path)
        except OSError:
            return False
        with source, target(sha256) as file:
            while chunk := source.read(_CHUNK_BYTES):
                hasher.update(chunk)
                file.write(chunk)
        return hasher.hexdigest() == sha256

    def _places(self, path: str, size: int) -> Iterator[str]:
        """A moved file usually keeps its name, so those of that name come first."""
        with suppress(OSError):
            if os.lstat(unspell(f"{self._scope.workspace}/{path}")).st_size == size:
                yield path
        yield from sorted(self._by_size[size], key=lambda other: split(other)[1] != split(path)[1])

    @cached_property
    def _by_size(self) -> dict[int, list[str]]:
        found, top = defaultdict(list), self._scope.workspace
        for folder, _, names in os.walk(unspell(top)):
            for place in (os.path.join(folder, name) for name in names):
                with suppress(OSError):
                    found[os.lstat(place).st_size].append(below(top, spell(place)) or "")
        return found
