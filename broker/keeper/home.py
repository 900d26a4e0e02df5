"""The broker's state folder: its key, its log, and a folder for each workspace."""

import os
from hashlib import sha256
from pathlib import Path
from typing import Literal

import broker
import isolation
import journal
from journal.canonical import digest, encode
from journal.errors import Damaged
from journal.log.heads import Leaf
from journal.storage import durable
from journal.storage.archive import FRAMES, commitment_in
from journal.storage.frames import Kind
from journal.storage.journal import Journal
from journal.storage.keyfile import create_key, load_key
from journal.storage.logstore import LogStore

_LEAF_KINDS: dict[Literal["commitment", "seal"], Kind] = {"commitment": Kind.COMMITMENT, "seal": Kind.SEAL}


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.uid = os.geteuid()
        self.build = _build_digest()
        if not (path / "key.pem").exists() and not (path / "log").exists() and not (path / "workspaces").exists():
            create_key(path / "key.pem")
        self.signer = load_key(path / "key.pem")
        self.log = LogStore(path / "log", self.signer, may_create=not (path / "workspaces").exists())
        # No record names what is still here, so it can go.
        self.spool = path / "spool"
        durable.make_folder(self.spool)
        for unfinished in self.spool.iterdir():
            unfinished.unlink()

    def folder_of(self, workspace: str) -> Path:
        return self.path / "workspaces" / sha256(workspace.encode()).hexdigest()[:32]

    def journal_of(self, workspace: str) -> Journal:
        """Opened only if it still holds all that the log has vouched for. A new workspace gets an empty one."""
        folder, last = self.folder_of(workspace), self.log.last_of_chain(workspace)
        if not (folder / FRAMES).exists():
            if last:
                raise _lost(workspace, f"its journal in {folder} is gone")
            Journal.create(folder, workspace)
        try:
            opened = Journal(folder, self.signer)
        except Damaged as error:
            raise _lost(workspace, str(error)) from None
        if last and last.number >= opened.header.first_leaf:
            signed = opened.signed(_LEAF_KINDS[last.leaf.type], last.leaf.interval)
            if not signed or signed.digest(last.leaf.type) != last.leaf.digest:
                opened.close()
                what = f"the {last.leaf.type} of interval {last.leaf.interval}"
                raise _lost(workspace, f"its journal in {folder} ends before {what}, which a checkpoint covers")
        return opened

    def publish(self, source: Journal, interval: str) -> None:
        """Enter in the log what a journal holds of an interval."""
        workspace = ""
        for name, kind in _LEAF_KINDS.items():
            if signed := source.signed(kind, interval):
                workspace = workspace or commitment_in(signed).authority.workspace
                self.log.append(Leaf(name, interval, signed.digest(name)), workspace, source.header.workspace)


def _lost(workspace: str, problem: str) -> Damaged:
    return Damaged(
        f"the history of {workspace} is damaged: {problem}. Restore the state folder from a backup, or run "
        "`observer broker retire` to set the history aside and begin a new chain that records the loss"
    )


def _build_digest() -> str:
    """Of the source of the packages that the broker runs."""
    sources = []
    for package in (broker, isolation, journal):
        top = Path(package.__path__[0])
        sources += [(str(f.relative_to(top.parent)), sha256(f.read_bytes()).hexdigest()) for f in top.rglob("*.py")]
    return digest("build", encode(sorted(sources)))
