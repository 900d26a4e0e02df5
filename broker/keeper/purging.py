"""Finding the stored versions that hold a secret."""

import hashlib
import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from broker.protocol.collecting import MIN_TEXT_BYTES, Collect
from journal.canonical import encode
from journal.entries import is_folder
from journal.errors import WrongCall
from journal.paths import ancestors, below, join
from journal.records import Record
from journal.storage.archive import Archive, decode_record, pieces, size_of
from journal.storage.frames import Kind
from journal.storage.inventory import Inventory, named_in
from journal.storage.rebuilt import Rebuilt

_PIECE_BYTES = 1 << 20
_MAX_INFLATED_PIECES = 1024


class Purge:
    def __init__(self, archive: Archive, request: Collect, chain: str) -> None:
        self._archive, self._text = archive, bytes.fromhex(request.text_hex)
        if 0 < len(self._text) < MIN_TEXT_BYTES:
            raise WrongCall(f"a text of under {MIN_TEXT_BYTES} bytes would be found almost anywhere")
        self._paths = [join(below(chain, request.workspace) or "", path) for path in request.paths]
        # Each rename of a folder, and by their names in git's store what may be loose objects.
        self._moves: list[tuple[int, str, str]] = []
        self._loose: dict[str, str] = {}
        self._digests, self._found = request.digests, set[str]()

    def follow(self, record: Record) -> None:
        self._moves += ((record.seq, c.path, c.to) for c in record.changes if c.to and is_folder(c.after))
        for sha256, path in named_in(record):
            if "objects/" in path:
                self._loose[path.rpartition("objects/")[2]] = sha256

    def search_text(self, inventory: Inventory, pause: Callable[[], None]) -> None:
        """In what the inventory's last reading has added."""
        with Rebuilt(self._archive) as rebuilt:
            for held in inventory.bases_first(inventory.readings) if self._text else ():
                pause()
                if self._in_delta(rebuilt, held.sha256) if held.base else self._in_whole(held.sha256):
                    self._found.add(held.sha256)

    def found(self, inventory: Inventory, end: int) -> set[str]:
        """What is named takes along the versions that were made from it, and git's loose copies."""
        named = {*self._digests, *(self._versions_of_paths(end) if self._paths else ())}
        stored = list(filter(None, map(inventory.get, named)))
        taken: dict[str, int] = {}
        # Oldest first, so that a chain is gone through once, from its start.
        starts = (held for held in sorted(stored, key=lambda held: held.position or 0) if held.sha256 not in taken)
        for held in inventory.with_deltas(starts):
            taken[held.sha256] = held.size
        whole = (sha256 for sha256, size in taken.items() if size <= _PIECE_BYTES and self._loose)
        copies = (self._loose.get(name) for sha256 in whole for name in self._blob_names(sha256))
        return {*self._found, *named, *taken, *filter(None, copies)}

    def _records_near(self, places: Iterable[str], end: int) -> Iterator[Record]:
        """At least those that name something at or below these places. Only they are decoded."""
        search = re.compile(b"|".join(re.escape(encode(place)[:-1]) for place in places)).search
        frames = self._archive.frames(end)
        return (decode_record(payload) for kind, payload in frames if kind == Kind.RECORD and search(payload))

    def _versions_of_paths(self, end: int) -> Iterator[str]:
        # The last record in which each place was one of the paths, before a folder's rename took it there.
        until = dict.fromkeys(self._paths, math.inf)
        for seq, source, target in reversed(self._moves):
            for place in [place for place, last in until.items() if last >= seq]:
                if (inner := below(target, place)) is not None or below(place, target):
                    until.setdefault(join(source, inner or ""), seq)
        for record in self._records_near(until, end):
            moved = ((c.after.sha256, c.path) for c in record.changes if c.to and c.after)
            for sha256, path in (*named_in(record), *moved):
                if sha256 and any(until.get(place, -1) >= record.seq for place in (*ancestors(path), path)):
                    yield sha256

    def _blob_names(self, sha256: str) -> Iterator[str]:
        if (content := self._archive.content(sha256)) is None:
            return
        size = size_of(content)
        hashers = [hashlib.new(name, b"blob %d\0" % size, usedforsecurity=False) for name in ("sha1", "sha256")]
        for piece in pieces(content):
            for hasher in hashers:
                hasher.update(piece)
        yield from (f"{hasher.hexdigest()[:2]}/{hasher.hexdigest()[2:]}" for hasher in hashers)

    def _in_whole(self, sha256: str) -> bool:
        def read() -> Iterator[bytes]:
            return pieces(self._archive.content(sha256) or b"")

        return self._is_in(read()) or self._is_in(_inflated(read()))

    def _in_delta(self, rebuilt: Rebuilt, sha256: str) -> bool:
        delta, margin = self._archive.delta(sha256), len(self._text)
        if delta is None or rebuilt.digest_after(delta) != sha256:
            return False
        fd = rebuilt.descriptor(sha256)
        spans = [(max(0, offset - margin), offset + len(data) + margin) for offset, data in delta.extents]
        return any(
            self._is_in(os.pread(fd, min(_PIECE_BYTES, end - at), at) for at in range(start, end, _PIECE_BYTES))
            for start, end in ([(0, delta.size)] if delta.base in self._found else spans)
        )

    def _is_in(self, parts: Iterable[bytes]) -> bool:
        window = b""
        for part in parts:
            window = window[-len(self._text) :] + part
            if self._text in window:
                return True
        return False


def _inflated(parts: Iterable[bytes]) -> Iterator[bytes]:
    """As git stores a loose object. Anything else yields nothing."""
    stream, left = zlib.decompressobj(), _MAX_INFLATED_PIECES
    with suppress(zlib.error):
        for part in parts:
            while left and not stream.eof and (piece := stream.decompress(part, _PIECE_BYTES)):
                yield piece
                part, left = stream.unconsumed_tail, left - 1  # noqa: PLW2901
