"""What an admission store holds, in SQL that SQLite and PostgreSQL read alike."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import msgspec
from msgspec.structs import astuple, replace

from journal.canonical import digest, encode
from journal.errors import WrongCall
from journal.log.heads import Trust
from observer.admission.documents import Declaration

VERSION = 1
BUSY_SECONDS = 60
# Only `pins` is ever updated, and nothing is deleted.
TABLES = """
    CREATE TABLE pins (id INTEGER PRIMARY KEY CHECK (id = 1), trust TEXT NOT NULL);
    CREATE TABLE declarations (digest TEXT PRIMARY KEY, declaration TEXT NOT NULL, time TEXT NOT NULL);
    CREATE TABLE admissions (
        number BIGINT PRIMARY KEY,
        interval TEXT NOT NULL UNIQUE,
        run TEXT NOT NULL,
        after_root TEXT NOT NULL,
        commitment_index BIGINT NOT NULL,
        seal_index BIGINT NOT NULL,
        declaration TEXT UNIQUE REFERENCES declarations,
        commits TEXT,
        has_command BOOLEAN NOT NULL,
        time TEXT NOT NULL
    );
    CREATE TABLE outcomes (number BIGINT PRIMARY KEY REFERENCES admissions, exit_status INTEGER NOT NULL);
"""


class Admission(msgspec.Struct, frozen=True):
    """One interval in the store. A run with several workspaces has one for each."""

    number: int
    interval: str
    # The run's first interval.
    run: str
    after_root: str
    # Of their leaves in the broker's log.
    commitment_index: int
    seal_index: int
    declaration: str | None
    # BASE..HEAD as object ids.
    commits: str | None
    has_command: bool
    time: str
    exit_status: int | None = None

    @property
    def pin(self) -> str:
        """Kept outside the store, it tells that store from any copy made before this admission."""
        return f"{self.number}-{digest('admission', encode(replace(self, exit_status=None)))[:32]}"


class Transaction:
    def __init__(self, execute: Callable[[str, Sequence[Any]], Iterable[Any]]) -> None:
        self._execute = execute

    def _value(self, query: str, *values: object) -> Any:
        rows = list(self._execute(query, values))
        return rows[0][0] if rows else None

    def trust(self) -> Trust:
        return msgspec.json.decode(self._value("SELECT trust FROM pins") or "", type=Trust)

    def set_trust(self, trust: Trust) -> None:
        query = "INSERT INTO pins VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET trust = excluded.trust"
        self._execute(query, (encode(trust).decode(),))

    def declaration(self, digest: str) -> Declaration | None:
        text = self._value("SELECT declaration FROM declarations WHERE digest = ?", digest)
        return None if text is None else msgspec.json.decode(text, type=Declaration)

    def add_declaration(self, declaration: Declaration, time: str) -> None:
        row = (declaration.reference.digest, encode(declaration).decode(), time)
        self._execute("INSERT INTO declarations VALUES (?, ?, ?)", row)

    def _select(self, condition: str, *values: object) -> list[Admission]:
        query = f"SELECT * FROM admissions LEFT JOIN outcomes USING (number) WHERE {condition} ORDER BY number"
        admissions = (Admission(*row) for row in self._execute(query, values))
        # SQLite has no booleans.
        return [replace(each, has_command=bool(each.has_command)) for each in admissions]

    def admissions(self) -> list[Admission]:
        return self._select("TRUE")

    def numbered(self, number: int) -> Admission | None:
        return next(iter(self._select("number = ?", number)), None)

    def of_interval(self, interval: str) -> Admission | None:
        return next(iter(self._select("interval = ?", interval)), None)

    def under_declaration(self, digest: str) -> Admission | None:
        return next(iter(self._select("declaration = ?", digest)), None)

    def last_number(self) -> int:
        return self._value("SELECT max(number) FROM admissions") or 0

    def add_admission(self, admission: Admission) -> None:
        row = astuple(admission)[:-1]
        self._execute(f"INSERT INTO admissions VALUES ({', '.join('?' * len(row))})", row)

    def add_outcome(self, admission: Admission, exit_status: int) -> None:
        """The first one stands, so the call can be repeated."""
        self._execute("INSERT INTO outcomes VALUES (?, ?) ON CONFLICT DO NOTHING", (admission.number, exit_status))


class AnyStore(Protocol):
    # For messages: it holds no password.
    name: str

    def create(self, trust: Trust) -> None:
        """The store appears whole or not at all, and never in place of another."""

    def transaction(self) -> AbstractContextManager[Transaction]:
        """It excludes all others, is durable when the block ends, and changes nothing if the block raises."""


def check_version(store: str, version: int) -> None:
    if version != VERSION:
        raise WrongCall(f"the store {store} has format version {version}; this Observer reads {VERSION}")
