"""The admission store in SQLite."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from journal.errors import Busy, Undecidable, WrongCall
from journal.log.heads import Trust
from journal.storage import durable
from journal.storage.transactions import durable_transaction
from observer.admission.tables import BUSY_SECONDS, TABLES, VERSION, Transaction, check_version

_APPLICATION_ID = int.from_bytes(b"OBSA")
_SCHEMA = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}; {TABLES}"


class Store:
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        if not self._path.name or self._path.is_dir():
            raise WrongCall(f"--store takes the path of a file, which '{path}' is not")
        self.name = str(path)
        self._checked = False

    def create(self, trust: Trust) -> None:
        """The store appears whole or not at all, and never in place of a file that exists."""
        path = self._path
        draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        try:
            draft.touch(exist_ok=False)
            with closing(sqlite3.connect(draft)) as db, db:
                db.executescript(_SCHEMA)
                Transaction(db.execute).set_trust(trust)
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
        path = self._path
        if not path.is_file():
            raise WrongCall(f"there is no store at {path}. Restore it, or make a new one with `observer admit --init`")
        try:
            with durable_transaction(path, BUSY_SECONDS) as db:
                self._check(db)
                yield Transaction(db.execute)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Busy(f"the store {path} stayed locked for {BUSY_SECONDS} seconds") from None
            raise Undecidable(f"the store {path} cannot be used: {error}") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Undecidable(f"the store {path} is damaged ({error}): restore it from a backup") from None

    def _check(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise sqlite3.DatabaseError("it is no admission store")
        check_version(self.name, db.execute("PRAGMA user_version").fetchone()[0])
        # "At most once" rests on the indexes, so they are compared with their tables.
        if not self._checked and (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        self._checked = True
