"""The admission store in SQLite: the pins, the declarations, and every interval that was admitted."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from journal.canonical import encode
from journal.errors import Busy, Undecidable, WrongCall
from journal.log.heads import Trust
from journal.storage import durable
from observer.admission.documents import Declaration

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"OBSA")
_BUSY_SECONDS = 60
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE pins (only INTEGER PRIMARY KEY CHECK (only = 1), trust BLOB NOT NULL);
    CREATE TABLE declarations (digest TEXT PRIMARY KEY, declaration BLOB NOT NULL, time TEXT NOT NULL);
    CREATE TABLE admissions (
        number INTEGER PRIMARY KEY,
        interval TEXT NOT NULL UNIQUE,
        after_root TEXT NOT NULL,
        declaration TEXT UNIQUE REFERENCES declarations,
        time TEXT NOT NULL
    );
"""


class Admission(NamedTuple):
    interval: str
    after_root: str
    declaration: str | None
    time: str


class Transaction:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def trust(self) -> Trust:
        (data,) = self._db.execute("SELECT trust FROM pins").fetchone() or (b"",)
        return msgspec.json.decode(data, type=Trust)

    def set_trust(self, trust: Trust) -> None:
        self._db.execute("INSERT OR REPLACE INTO pins VALUES (1, ?)", (encode(trust),))

    def declaration(self, digest: str) -> Declaration | None:
        row = self._db.execute("SELECT declaration FROM declarations WHERE digest = ?", (digest,)).fetchone()
        return msgspec.json.decode(row[0], type=Declaration) if row else None

    def add_declaration(self, declaration: Declaration, time: str) -> None:
        row = (declaration.reference.digest, encode(declaration), time)
        self._db.execute("INSERT INTO declarations VALUES (?, ?, ?)", row)

    def earlier(self, interval: str, declaration: str | None) -> list[Admission]:
        """The admissions of this interval, or under this declaration."""
        query = "SELECT interval, after_root, declaration, time FROM admissions WHERE interval = ? OR declaration = ?"
        return [Admission(*row) for row in self._db.execute(query, (interval, declaration))]

    def add_admission(self, admission: Admission) -> None:
        self._db.execute("INSERT INTO admissions VALUES (NULL, ?, ?, ?, ?)", admission)


class Store:
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        if not self._path.name or self._path.is_dir():
            raise WrongCall(f"--store takes the path of a file, which '{path}' is not")
        self._checked = False

    def create(self, trust: Trust) -> None:
        """The store appears whole or not at all, and never in place of a file that exists."""
        path = self._path
        draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        try:
            draft.touch(exist_ok=False)
            with closing(sqlite3.connect(draft)) as db, db:
                db.executescript(_SCHEMA)
                Transaction(db).set_trust(trust)
            os.link(draft, path)
        except FileExistsError:
            raise WrongCall(f"{path} exists already. A fresh store would admit every interval again") from None
        except (OSError, sqlite3.Error) as error:
            raise WrongCall(f"cannot make the store {path}: {getattr(error, 'strerror', error)}") from None
        finally:
            for suffix in ("", "-journal"):
                draft.with_name(draft.name + suffix).unlink(missing_ok=True)
        durable.sync_names(path.parent)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """It excludes all others, is durable when the block ends, and changes nothing if the block raises."""
        path = self._path
        if not path.is_file():
            raise WrongCall(f"there is no store at {path}. Restore it, or make a new one with `observer admit --init`")
        try:
            address = f"{path.absolute().as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS, isolation_level=None)) as db:
                # EXTRA also syncs the removal of the rollback journal, which is the moment of commit.
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("BEGIN IMMEDIATE")
                self._check(db)
                yield Transaction(db)
                db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Busy(f"the store {path} stayed locked for {_BUSY_SECONDS} seconds") from None
            raise Undecidable(f"the store {path} cannot be used: {error}") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Undecidable(f"the store {path} is damaged ({error}): restore it from a backup") from None

    def _check(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise sqlite3.DatabaseError("it is no admission store")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            raise WrongCall(f"the store {self._path} has format version {version}; this Observer reads {VERSION}")
        # "At most once" rests on the indexes, so they are compared with their tables.
        if not self._checked and (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        self._checked = True
