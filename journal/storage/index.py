"""A map from keys to positions in frames. It holds nothing that cannot be rebuilt from them."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

VERSION = 1
_PAST_PREFIX = b"\xff" * 64


class Index:
    """Changes are seen at once through this object, and by others after `flush`."""

    def __init__(self, path: Path) -> None:
        # The broker's threads take turns with one index, and never share it.
        self._db = sqlite3.connect(path, check_same_thread=False)

    @classmethod
    def for_writing(cls, path: Path) -> "Index":
        """An index that cannot be read, or has another version, starts again empty."""
        index = cls(path)
        try:
            index._db.execute("PRAGMA synchronous = NORMAL")
            if index._db.execute("PRAGMA user_version").fetchone() == (VERSION,):
                index.get(b"")
                return index
        except sqlite3.DatabaseError:
            pass
        index.close()
        cls.remove(path)
        index = cls(path)
        index._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN;"
            "CREATE TABLE positions (key BLOB PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;"
            f"PRAGMA user_version = {VERSION}; COMMIT"
        )
        return index

    @staticmethod
    def remove(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        self._db.close()

    def get(self, key: bytes) -> int | None:
        row = self._db.execute("SELECT value FROM positions WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: bytes, value: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO positions VALUES (?, ?)", (key, value))

    def put_first(self, key: bytes, value: int) -> bool:
        """Keep a value that is there. Returns whether there was none."""
        return self._db.execute("INSERT OR IGNORE INTO positions VALUES (?, ?)", (key, value)).rowcount > 0

    def values(self, prefix: bytes) -> Iterator[int]:
        """Of the keys that begin with `prefix`, last key first."""
        query = "SELECT value FROM positions WHERE key BETWEEN ? AND ? ORDER BY key DESC"
        return (value for (value,) in self._db.execute(query, (prefix, prefix + _PAST_PREFIX)))

    def drop(self, prefix: bytes) -> None:
        self._db.execute("DELETE FROM positions WHERE key BETWEEN ? AND ?", (prefix, prefix + _PAST_PREFIX))

    def flush(self) -> None:
        self._db.commit()
