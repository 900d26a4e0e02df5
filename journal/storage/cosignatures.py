"""Every cosignature that the broker's log has been given."""

import sqlite3
import threading
from pathlib import Path

from journal.errors import Damaged

VERSION = 1
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE cosignatures (witness TEXT, size INTEGER, line TEXT, PRIMARY KEY (witness, size)) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class Cosignatures:
    """Any thread may call it. A witness is named by its verifier key."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        try:
            self._db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            self._db.execute("PRAGMA synchronous = FULL")
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) == 0:
                self._db.executescript(_SCHEMA)
            elif version != VERSION:
                raise Damaged(f"{path} has format version {version}; this Observer reads {VERSION}")
        except sqlite3.DatabaseError as error:
            raise Damaged(
                f"{path} cannot be used ({error}): restore it, or remove it to have the log cosigned anew"
            ) from None

    def close(self) -> None:
        self._db.close()

    def add(self, witness: str, size: int, line: str) -> None:
        """The first for each size stays, since its time says the most."""
        with self._lock:
            self._db.execute("INSERT OR IGNORE INTO cosignatures VALUES (?, ?, ?)", (witness, size, line))

    def highest(self, witness: str) -> int:
        with self._lock:
            return (
                self._db.execute("SELECT max(size) FROM cosignatures WHERE witness = ?", (witness,)).fetchone()[0] or 0
            )

    def first_covering(self, witness: str, leaf: int) -> tuple[int, str] | None:
        query = "SELECT size, line FROM cosignatures WHERE witness = ? AND size > ? ORDER BY size LIMIT 1"
        with self._lock:
            found: tuple[int, str] | None = self._db.execute(query, (witness, leaf)).fetchone()
        return found
