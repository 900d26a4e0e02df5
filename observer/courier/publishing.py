"""Writing the log into a folder that any web server can serve."""

import fcntl
import os
import shutil
from pathlib import Path

import msgspec

from broker.protocol import requests
from journal.errors import Refused
from journal.log import merkle, tiles
from journal.log.checkpoint import Checkpoint, read_checkpoint
from journal.log.heads import HeadProof
from journal.storage import durable
from observer.client.blocking import Client
from observer.client.core import Call


def _put(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(data)
    draft.replace(path)


def _published(folder: Path) -> Checkpoint | None:
    path = folder / tiles.CHECKPOINT
    return read_checkpoint(path.read_bytes().decode(errors="replace"))[0] if path.exists() else None


def publish(client: Client, folder: Path) -> int:
    """Adds what the folder lacks, and the checkpoint last. Returns the log's size."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        old = _published(folder)
        proof = client.perform(Call(requests.Prove((old.size,) if old else ()), HeadProof))
        new = read_checkpoint(proof.checkpoint)[0]
        roots = {0: merkle.EMPTY_ROOT, new.size: new.root} | {p.size: bytes.fromhex(p.root) for p in proof.since}
        if old and (old.origin, old.root) != (new.origin, roots.get(old.size)):
            raise Refused(f"{folder} holds another log, or another history of this one: it was left as it is")
        added = list(tiles.tiles_between(old.size if old else 0, new.size))
        for tile in added:
            _put(folder / tile.path, client.perform(Call(requests.ReadTile(*tile), bytes)))
        _put(folder / tiles.HANDOVERS, msgspec.json.encode(proof.handovers))
        durable.sync_file_system(lock)
        durable.replace_file(folder / f".{tiles.CHECKPOINT}", proof.checkpoint.encode())
        (folder / f".{tiles.CHECKPOINT}").chmod((folder / tiles.HANDOVERS).stat().st_mode)
        durable.rename(folder / f".{tiles.CHECKPOINT}", folder / tiles.CHECKPOINT)
        for tile in added:
            if tile.width == tiles.WIDTH:
                shutil.rmtree(folder / f"{tile.path}.p", ignore_errors=True)
        return new.size
    finally:
        os.close(lock)
