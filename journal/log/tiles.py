"""A log as static files, laid out as C2SP's tlog-tiles says: tiles of 256 hashes, and bundles of 256 leaves."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from journal.errors import BadEvidence
from journal.log import merkle

HEIGHT = 8
WIDTH = 1 << HEIGHT
CHECKPOINT = "checkpoint"
# Ours, beside the standard's: what joins the checkpoint's key to an older one.
HANDOVERS = "handovers.json"
# The level that stands for the leaves themselves.
ENTRIES = -1
_LENGTH_BYTES = 2


class Tile(NamedTuple):
    level: int
    number: int
    width: int

    @classmethod
    def holding(cls, level: int, position: int, size: int) -> "Tile":
        number = position >> HEIGHT
        return cls(level, number, min(WIDTH, (size >> HEIGHT * max(level, 0)) - (number << HEIGHT)))

    @property
    def path(self) -> str:
        *folders, last = (f"{int(part):03}" for part in f"{self.number:,}".split(","))
        place = "/".join(
            ["entries" if self.level == ENTRIES else str(self.level), *(f"x{part}" for part in folders), last]
        )
        return f"tile/{place}" if self.width == WIDTH else f"tile/{place}.p/{self.width}"


def tiles_between(old_size: int, size: int) -> Iterator[Tile]:
    """Those that a log of `size` has and one of `old_size` had not."""
    for level in range(ENTRIES, size.bit_length() // HEIGHT + 1):
        before, now = (count >> HEIGHT * max(level, 0) for count in (old_size, size))
        for position in range(before - before % WIDTH, now, WIDTH) if now > before else ():
            yield Tile.holding(level, position, size)


def pack_entries(entries: list[bytes]) -> bytes:
    return b"".join(len(entry).to_bytes(_LENGTH_BYTES) + entry for entry in entries)


class TiledLog:
    """`fetch` gives a file's bytes, or None. Nothing is believed: files only make proofs that are then checked."""

    def __init__(self, fetch: Callable[[str], bytes | None], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._read = lru_cache(maxsize=64)(self._read_tile)

    def _read_tile(self, tile: Tile) -> bytes:
        # Once a tile is full, its partial ones may be gone.
        data = self._fetch(tile.path) or self._fetch(tile._replace(width=WIDTH).path)
        if not data:
            raise FileNotFoundError(tile.path)
        return data

    def subtree(self, level: int, index: int) -> bytes:
        tile_level, height = divmod(level, HEIGHT)
        first = index << height
        tile = Tile.holding(tile_level, first, self._size)
        data, start = self._read(tile), first % WIDTH * merkle.HASH_BYTES
        if len(data) < tile.width * merkle.HASH_BYTES:
            raise BadEvidence(f"the log's file {tile.path} is cut short")
        hashes = [
            data[at : at + merkle.HASH_BYTES]
            for at in range(start, start + (merkle.HASH_BYTES << height), merkle.HASH_BYTES)
        ]
        while len(hashes) > 1:
            hashes = list(map(merkle.node_hash, hashes[::2], hashes[1::2]))
        return hashes[0]

    def entries(self) -> Iterator[bytes]:
        for position in range(0, self._size, WIDTH):
            tile = Tile.holding(ENTRIES, position, self._size)
            data, at = self._read_tile(tile), 0
            for _ in range(tile.width):
                start = at + _LENGTH_BYTES
                at = start + int.from_bytes(data[at:start])
                yield data[start:at]
