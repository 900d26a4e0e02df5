"""A map from keys to positions in frames. It holds nothing that cannot be rebuilt from them."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

VERSION = 4
_PAST_PREFIX = b"\xff" * 64
_MAX_UNWRITTEN = 10_000
_IDLE_LOG_BYTES = 2 << 20
_SETTINGS = (
    "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -12000; PRAGMA wal_autocheckpoint = 8000;"
    f"PRAGMA journal_size_limit = {_IDLE_LOG_BYTES};"
)


class Index:
    """Changes are seen at once through this object, and by others after `flush`."""

    def __init__(self, path: Path) -> None:
        # The broker's threads take turns with one index, and never share it.
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._log = path.with_name(path.name + "-wal")
        # Keys are digests. Written one by one, each would dirty another page of a large index.
        self._unwritten: dict[bytes, int] = {}

    @classmethod
    def for_writing(cls, path: Path) -> "Index":
        """An index that cannot be read, or has another version, starts again empty."""
        index = cls(path)
        try:
            index._db.executescript(_SETTINGS)
            if index._db.execute("PRAGMA user_version").fetchone() == (VERSION,):
                index.get(b"")
                return index
        except sqlite3.DatabaseError:
            pass
        index.close()
        cls.remove(path)
        index = cls(path)
        index._db.executescript(
            f"PRAGMA journal_mode = WAL; {_SETTINGS} BEGIN;"
            "CREATE TABLE positions (key BLOB PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;"
            f"PRAGMA user_version = {VERSION}; COMMIT"
        )
        return index

    @staticmethod
    def remove(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def disown(self, path: Path) -> None:
        """It can still be read through this object, and is gone for any other. Nobody else may have it open."""
        self.flush()
        self._db.execute("PRAGMA journal_mode = OFF")
        self.remove(path)

    def close(self) -> None:
        self._db.close()

    def get(self, key: bytes) -> int | None:
        if key in self._unwritten:
            return self._unwritten[key]
        row = self._db.execute("SELECT value FROM positions WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: bytes, value: int) -> None:
        self._unwritten[key] = value
        if not self._db.in_transaction:
            # Outside one, each lookup takes and drops a file lock.
            self._db.execute("BEGIN")
        if len(self._unwritten) >= _MAX_UNWRITTEN:
            self._write()

    def _write(self) -> None:
        if self._unwritten:
            self._db.executemany("INSERT OR REPLACE INTO positions VALUES (?, ?)", sorted(self._unwritten.items()))
            self._unwritten.clear()

    def put_first(self, key: bytes, value: int) -> bool:
        """Keep a value that is there. Returns whether there was none, or 0."""
        if is_new := not self.get(key):
            self.put(key, value)
        return is_new

    def values(self, prefix: bytes) -> Iterator[int]:
        """Of the keys that begin with `prefix`, last key first."""
        self._write()
        query = "SELECT value FROM positions WHERE key BETWEEN ? AND ? ORDER BY key DESC"
        return (value for (value,) in self._db.execute(query, (prefix, prefix + _PAST_PREFIX)))

    def between(self, low: bytes, high: bytes, *, descending: bool) -> Iterator[int]:
        self._write()
        query = f"SELECT value FROM positions WHERE key BETWEEN ? AND ? ORDER BY key {'DESC' if descending else ''}"
        return (value for (value,) in self._db.execute(query, (low, high)))

    def drop(self, prefix: bytes) -> None:
        self._write()
        self._db.execute("DELETE FROM positions WHERE key BETWEEN ? AND ?", (prefix, prefix + _PAST_PREFIX))

    def flush(self) -> None:
        self._write()
        self._db.commit()

    def shrink(self) -> None:
        """After a flush. A full cache and a long write-ahead log save time in a burst, and then only take room."""
        self._db.execute("PRAGMA shrink_memory")
        # All is in that log already, so a full disk loses nothing here.
        with suppress(OSError, sqlite3.OperationalError):
            if self._log.stat().st_size > _IDLE_LOG_BYTES:
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
