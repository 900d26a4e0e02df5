"""A SQLite transaction that excludes all others, and is durable when its block ends."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def durable_transaction(path: Path, busy_seconds: float) -> Iterator[sqlite3.Connection]:
    """A file that is gone is never made anew."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=busy_seconds, isolation_level=None)) as db:
        # EXTRA also syncs the removal of the rollback journal, which is the moment of commit.
        db.execute("PRAGMA synchronous = EXTRA")
        db.execute("BEGIN IMMEDIATE")
        yield db
        db.execute("COMMIT")
