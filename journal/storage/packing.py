"""Compressing contents. A small one is packed as it arrives, and a large one when the broker has time."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import zstandard

from journal.errors import Damaged
from journal.storage import durable

SUFFIX = ".zst"
# Below this, the frame around a content is most of its cost.
_SMALLEST_BYTES = 512
_SAMPLE_BYTES, _SAMPLES = 64 << 10, 4
_READ_BYTES = 4 << 20


def _pays(packed: int, size: int) -> bool:
    return packed < size * 7 // 8


class Packer:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._compress = zstandard.ZstdCompressor(level=-1).compress

    def pack(self, data: bytes) -> bytes | None:
        """None where it does not pay."""
        if len(data) < _SMALLEST_BYTES:
            return None
        return packed if _pays(len(packed := self._compress(data)), len(data)) else None


def unpack(packed: bytes) -> bytes:
    try:
        return zstandard.decompress(packed)
    except zstandard.ZstdError as error:
        raise Damaged(f"a stored content cannot be unpacked: {error}") from None


def pack_file(path: Path, spool: Path, between_pieces: Callable[[], None]) -> int:
    """Replace it by its packed form, if that pays. Returns the bytes saved."""
    draft = spool / os.urandom(16).hex()
    with path.open("rb") as source:
        size = os.fstat(source.fileno()).st_size
        sample = b"".join(os.pread(source.fileno(), _SAMPLE_BYTES, size * n // _SAMPLES) for n in range(_SAMPLES))
        if not Packer().pack(sample):
            return 0
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as target:
                with zstandard.ZstdCompressor().stream_writer(target, size, closefd=False) as stream:
                    while piece := source.read(_READ_BYTES):
                        between_pieces()
                        stream.write(piece)
                target.flush()
                durable.sync_data(target.fileno())
                saved = size - target.tell()
            durable.rename(draft, path.with_suffix(SUFFIX))
        finally:
            draft.unlink(missing_ok=True)
    path.unlink()
    return saved


def open_file(path: Path) -> BinaryIO:
    """The content's own bytes, in a real file. The packed form is there before the plain one goes."""
    try:
        return path.open("rb", buffering=0)
    except FileNotFoundError:
        packed = path.with_suffix(SUFFIX).open("rb")
    plain = tempfile.TemporaryFile(dir=path.parent.parent, buffering=0)  # noqa: SIM115 - the caller closes it
    size = 0
    try:
        with zstandard.ZstdDecompressor().stream_reader(packed) as stream:
            while piece := stream.read(_READ_BYTES):
                durable.write_all(plain.fileno(), piece, size)
                size += len(piece)
    except zstandard.ZstdError as error:
        plain.close()
        raise Damaged(f"{packed.name} cannot be unpacked: {error}") from None
    return plain
