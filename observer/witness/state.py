"""A witness's folder: its key and name, each log's keys and highest head, and the evidence of its refusals."""

import fcntl
import os
import socket
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from journal.errors import Damaged, Refused, WrongCall
from journal.log import merkle
from journal.log.checkpoint import Checkpoint
from journal.log.notes import COSIGNING, PLAIN, NoteKey, is_name
from journal.storage import durable
from journal.storage.keyfile import create_key, load_key
from journal.storage.transactions import durable_transaction

VERSION = 1
# Anybody can cause a refusal that proves nothing, so only the latest of those are kept.
MAX_PETTY_REFUSALS = 1000
_BUSY_SECONDS = 30
_SCHEMA = f"""
    PRAGMA user_version = {VERSION};
    CREATE TABLE witness (name TEXT NOT NULL);
    CREATE TABLE logs (
        origin TEXT PRIMARY KEY, keys TEXT NOT NULL, size INTEGER NOT NULL, root BLOB NOT NULL, note TEXT NOT NULL
    );
    CREATE TABLE refusals (
        number INTEGER PRIMARY KEY, time TEXT NOT NULL, origin TEXT NOT NULL, reason TEXT NOT NULL,
        status INTEGER NOT NULL, request TEXT NOT NULL, held TEXT NOT NULL, repeats INTEGER NOT NULL, checkpoint TEXT,
        UNIQUE (checkpoint, reason)
    );
"""


class Log(NamedTuple):
    origin: str
    keys: list[NoteKey]
    size: int
    root: bytes
    # The checkpoint with the log's signature and the witness's.
    note: str


class Refusal(Struct):
    """`held` is what the witness had cosigned then. With the checkpoint in `request`, anybody can judge the two."""

    time: str
    origin: str
    reason: str
    status: int
    request: str
    held: str
    repeats: int = 1


class Transaction:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def name(self) -> str:
        return str(self._db.execute("SELECT name FROM witness").fetchone()[0])

    def logs(self, origin: str | None = None) -> list[Log]:
        query = "SELECT * FROM logs " + ("ORDER BY origin" if origin is None else "WHERE origin = ?")
        rows = self._db.execute(query, () if origin is None else (origin,))
        return [Log(row[0], [NoteKey.parse(key, PLAIN) for key in row[1].split()], *row[2:]) for row in rows]

    def trust_keys(self, origin: str, keys: Sequence[NoteKey]) -> None:
        """The head stays, whatever happens to the keys."""
        query = "INSERT INTO logs VALUES (?, ?, 0, ?, '') ON CONFLICT DO UPDATE SET keys = excluded.keys"
        self._db.execute(query, (origin, " ".join(map(str, keys)), merkle.EMPTY_ROOT))

    def advance(self, head: Checkpoint, note: str) -> None:
        query = "UPDATE logs SET size = ?, root = ?, note = ? WHERE origin = ?"
        self._db.execute(query, (head.size, head.root, note, head.origin))

    def keep(self, refusal: Refusal, signed: Checkpoint | None) -> None:
        """One for a checkpoint that the log has really `signed` stays for good, and its repeats are counted."""
        row = (refusal.time, refusal.origin, refusal.reason, refusal.status, refusal.request, refusal.held)
        query = (
            "INSERT INTO refusals VALUES (NULL, ?, ?, ?, ?, ?, ?, 1, ?) ON CONFLICT DO UPDATE SET repeats = repeats + 1"
        )
        self._db.execute(query, (*row, signed.text if signed else None))
        petty = "SELECT number FROM refusals WHERE checkpoint IS NULL ORDER BY number DESC LIMIT -1 OFFSET ?"
        self._db.execute(f"DELETE FROM refusals WHERE number IN ({petty})", (MAX_PETTY_REFUSALS,))

    def refusals(self) -> list[Refusal]:
        query = "SELECT time, origin, reason, status, request, held, repeats FROM refusals ORDER BY number"
        return [Refusal(*row) for row in self._db.execute(query)]


class State:
    """The first use makes the key, and fixes the name."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self._path = folder / "witness.sqlite"
        durable.make_folder(folder)
        if folder.stat().st_uid != os.geteuid():
            raise Refused(f"{folder} belongs to uid {folder.stat().st_uid}: run this as that user")
        if name is not None and not is_name(name):
            raise WrongCall(f"'{name}' cannot be a witness's name, which has no space and no plus")
        with (folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "key.pem").exists() and not self._path.exists():
                self._create(name or f"{socket.gethostname()}/observer-witness")
            with self.transaction() as transaction:
                self.name = transaction.name()
                if not (folder / "key.pem").exists() and not transaction.logs():
                    create_key(folder / "key.pem")
        if name not in (None, self.name):
            raise WrongCall(f"this witness is named {self.name}, and consumers have pinned that name with its key")
        self.signer = load_key(folder / "key.pem")
        self.key = NoteKey(self.name, COSIGNING, self.signer.public)

    def _create(self, name: str) -> None:
        draft = self._path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with closing(sqlite3.connect(draft)) as db, db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO witness VALUES (?)", (name,))
        durable.rename(draft, self._path)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """It excludes all others, and is durable when the block ends."""
        try:
            with durable_transaction(self._path, _BUSY_SECONDS) as db:
                if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
                    raise Damaged(f"{self._path} has format version {version}; this Observer reads {VERSION}")
                yield Transaction(db)
        except sqlite3.DatabaseError as error:
            lost = "A witness that has forgotten its heads would cosign a fork, so it needs a new key"
            raise Damaged(f"{self._path} cannot be used: {error}. {lost}") from None
