"""The broker's state folder: its key, its log, and a folder for each workspace."""

import os
from hashlib import sha256
from pathlib import Path

import broker
import isolation
import journal
from journal.canonical import digest, encode
from journal.storage import durable
from journal.storage.keyfile import create_key, load_key
from journal.storage.logstore import LogStore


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


def _build_digest() -> str:
    """Of the source of the packages that the broker runs."""
    sources = []
    for package in (broker, isolation, journal):
        top = Path(package.__path__[0])
        sources += [(str(f.relative_to(top.parent)), sha256(f.read_bytes()).hexdigest()) for f in top.rglob("*.py")]
    return digest("build", encode(sorted(sources)))
