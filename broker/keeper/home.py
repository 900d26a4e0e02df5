"""The broker's state folder: its key, its log, and a folder for each workspace."""

import os
import threading
from pathlib import Path
from typing import Literal

from broker.build import build_digest
from broker.keeper.counters import Counters
from broker.keeper.keys import KeyFiles
from broker.keeper.room import Retention, Room
from journal.errors import Damaged
from journal.log.heads import Leaf
from journal.storage import durable
from journal.storage.archive import FRAMES, commitment_in
from journal.storage.catalogue import Place
from journal.storage.frames import Kind
from journal.storage.journal import Journal
from journal.storage.logstore import LogStore

_LEAF_KINDS: dict[Literal["commitment", "seal"], Kind] = {"commitment": Kind.COMMITMENT, "seal": Kind.SEAL}


class Home:
    """With `shares`, each user and each guarded workspace gets only a share of the disk."""

    def __init__(self, path: Path, credentials: Path | None = None, *, shares: bool = False) -> None:
        self.path = path
        self.uid = os.geteuid()
        self.build = build_digest()
        self.counters = Counters()
        self.max_share_bytes: int | None = None
        self.retention = Retention()
        # The raw X25519 public key for which secrets are encrypted.
        self.forensic_key: bytes | None = None
        self._shares = shares
        self.disk = Room(path, None, lambda: None)
        self._rooms: dict[Path | None, Room] = {None: self.disk}
        self._key_files = KeyFiles(path, credentials)
        self._rotating = threading.Lock()
        is_new = not (path / "workspaces").exists()
        signers = self._key_files.load(may_create=is_new and not (path / "log").exists())
        self.log = LogStore(path / "log", signers, may_create=is_new)
        self._key_files.finish_rotation(self.log)
        # No record names what is still here, so it can go.
        self.spool = path / "spool"
        durable.make_folder(self.spool)
        for unfinished in self.spool.iterdir():
            unfinished.unlink()

    def rotate_key(self) -> None:
        with self._rotating:
            self._key_files.rotate(self.log)

    def folder_of(self, place: Place) -> Path:
        return self.path / "workspaces" / ("" if place.owner is None else f"uid-{place.owner}") / place.digest.hex()

    def room_for(self, place: Place) -> Room:
        folder = self.folder_of(place)
        account = (folder if place.owner is None else folder.parent) if self._shares else None
        if account not in self._rooms:
            self._rooms.setdefault(account, Room(self.path, account, lambda: self.max_share_bytes))
        return self._rooms[account]

    def accounts_over_share(self) -> list[str]:
        return [
            account.name for account, room in list(self._rooms.items()) if account and room.left() < room.reserve // 64
        ]

    def journal_of(self, place: Place) -> Journal:
        """Opened only if it still holds all that the log has vouched for. A new workspace gets an empty one."""
        workspace, folder, last = place.path, self.folder_of(place), self.log.catalogue.last_of_chain(place)
        if not (folder / FRAMES).exists():
            if last:
                raise _lost(workspace, f"its journal in {folder} is gone")
            Journal.create(folder, workspace, owner=place.owner)
        try:
            opened = Journal(folder, self.log.keys)
        except Damaged as error:
            raise _lost(workspace, str(error)) from None
        if last and last.leaf.type != "handover" and last.number >= opened.header.first_leaf:
            signed = opened.signed(_LEAF_KINDS[last.leaf.type], last.leaf.interval)
            if not signed or signed.digest(last.leaf.type) != last.leaf.digest:
                opened.close()
                what = f"the {last.leaf.type} of interval {last.leaf.interval}"
                raise _lost(workspace, f"its journal in {folder} ends before {what}, which a checkpoint covers")
        return opened

    def publish(self, source: Journal, interval: str) -> None:
        """Enter in the log what a journal holds of an interval."""
        authority = None
        for name, kind in _LEAF_KINDS.items():
            if signed := source.signed(kind, interval):
                authority = authority or commitment_in(signed).authority
                self.log.append(
                    Leaf(name, interval, signed.digest(name)),
                    authority.workspace,
                    Place(source.header.workspace, source.header.owner),
                    authority.parent.interval if authority.parent else None,
                )


def _lost(workspace: str, problem: str) -> Damaged:
    return Damaged(
        f"the history of {workspace} is damaged: {problem}. Restore the state folder from a backup, or run "
        "`observer broker retire` to set the history aside and begin a new chain that records the loss"
    )
