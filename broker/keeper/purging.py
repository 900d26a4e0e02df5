"""Finding the stored versions that hold a secret."""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from broker.protocol.collecting import MIN_TEXT_BYTES, Collect
from journal.errors import WrongCall
from journal.paths import below, join
from journal.records import Record
from journal.storage.archive import Archive, pieces
from journal.storage.inventory import Held, named_in
from journal.storage.rebuilt import Rebuilt
from journal.tree.tree import Tree

_PIECE_BYTES = 1 << 20
_MAX_INFLATED_PIECES = 1024


class Purge:
    def __init__(self, archive: Archive, request: Collect, chain: str) -> None:
        self._archive, self._text = archive, bytes.fromhex(request.text_hex)
        if 0 < len(self._text) < MIN_TEXT_BYTES:
            raise WrongCall(f"a text of under {MIN_TEXT_BYTES} bytes would be found almost anywhere")
        self._paths = [join(below(chain, request.workspace) or "", path) for path in request.paths]
        self._searched: set[str] = set()
        self.found = set(request.digests)

    def watch(self, record: Record) -> None:
        if self._paths:
            named = [*named_in(record), *((c.after.sha256, c.path) for c in record.changes if c.to and c.after)]
            self.found.update(
                sha256 for sha256, path in named if sha256 and any(below(top, path) is not None for top in self._paths)
            )

    def search(self, held: Mapping[str, Held], pause: Callable[[], None]) -> None:
        """Only what an earlier call has not seen. A base comes before its deltas."""
        unseen = sorted(held.keys() - self._searched, key=lambda s: held[s].position or 0) if self._text else ()
        with Rebuilt(self._archive) as rebuilt:
            for sha256 in unseen:
                pause()
                self._searched.add(sha256)
                if self._in_delta(rebuilt, sha256) if held[sha256].base else self._in_whole(sha256):
                    self.found.add(sha256)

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
            for start, end in ([(0, delta.size)] if delta.base in self.found else spans)
        )

    def _is_in(self, parts: Iterable[bytes]) -> bool:
        window = b""
        for part in parts:
            window = window[-len(self._text) :] + part
            if self._text in window:
                return True
        return False

    @staticmethod
    def standing(tree: Tree, purged: Collection[str]) -> list[str]:
        return [path for path, entry in tree.walk("") if entry.sha256 in purged] if purged else []


def _inflated(parts: Iterable[bytes]) -> Iterator[bytes]:
    """As git stores a loose object. Anything else yields nothing."""
    stream, left = zlib.decompressobj(), _MAX_INFLATED_PIECES
    with suppress(zlib.error):
        for part in parts:
            while left and not stream.eof and (piece := stream.decompress(part, _PIECE_BYTES)):
                yield piece
                part, left = stream.unconsumed_tail, left - 1  # noqa: PLW2901
