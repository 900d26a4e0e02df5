"""The admission store in PostgreSQL, for runners that share no disk."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import msgspec
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from journal.errors import Busy, Undecidable, WrongCall
from journal.log.heads import Trust
from observer.admission.tables import BUSY_SECONDS, TABLES, VERSION, Transaction, check_version

SCHEMA = "observer_admission"
# Read committed, whatever the server's default: each query must see what the lock's last holder wrote. The second
# timeout frees the lock of a runner that vanished.
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = {SCHEMA};
    SET LOCAL lock_timeout = '{BUSY_SECONDS}s';
    SET LOCAL idle_in_transaction_session_timeout = '{BUSY_SECONDS // 2}s';
    SET LOCAL client_min_messages = warning;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply';
"""
# Without these, a server that falls silent holds a job for hours.
_PATIENCE = {"keepalives_idle": "15", "keepalives_interval": "5", "tcp_user_timeout": f"{BUSY_SECONDS * 1000}"}
_CONNECT_SECONDS = "15"
# With any other '@', libpq takes part of the password for a host or a database, and quotes it in its errors.
_UNAMBIGUOUS = re.compile(r"\w+://([^@/?]*@)?[^@]*")

_Connection = psycopg.Connection[tuple[Any, ...]]


def _parse(address: str) -> dict[str, Any]:
    try:
        if _UNAMBIGUOUS.fullmatch(address):
            return conninfo_to_dict(address)
    except (psycopg.Error, UnicodeError):
        pass  # Its message would quote the address.
    raise WrongCall(
        "the store's address is not valid: write postgresql://USER@HOST:PORT/DATABASE, and percent-encode "
        "any of @ / ? & % in a part. The password can go in PGPASSWORD"
    )


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _transaction_on(db: _Connection) -> Transaction:
    return Transaction(lambda query, values: db.execute(query.replace("?", "%s"), values))


class PostgresStore:
    def __init__(self, address: str) -> None:
        given = _parse(address)
        place = ":".join(given[part] for part in ("host", "port") if part in given)
        self.name = f"postgresql://{place}/{given.get('dbname', '')}"
        timeout = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)
        self._settings: dict[str, Any] = {**_PATIENCE, "connect_timeout": timeout, **given, "client_encoding": "UTF8"}

    def create(self, trust: Trust) -> None:
        with self._durably() as db:
            try:
                db.execute(f"CREATE SCHEMA {SCHEMA}")
            except (errors.DuplicateSchema, errors.UniqueViolation):
                raise WrongCall(f"{self.name} exists already. A fresh store would admit every interval again") from None
            db.execute(f"CREATE TABLE format AS SELECT {VERSION} AS version; {TABLES}")
            _transaction_on(db).set_trust(trust)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._durably() as db:
            if not db.execute("SELECT FROM pg_namespace WHERE nspname = %s", (SCHEMA,)).rowcount:
                raise WrongCall(f"there is no store at {self.name}. Restore it, or make one: `observer admit --init`")
            db.execute("LOCK TABLE pins IN EXCLUSIVE MODE")
            check_version(self.name, (db.execute("SELECT version FROM format").fetchone() or (0,))[0])
            yield _transaction_on(db)

    @contextmanager
    def _durably(self) -> Iterator[_Connection]:
        try:
            # Closing rolls back. Prepared statements would not survive a connection pooler.
            with closing(psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)) as db:
                db.execute(_BEGIN)
                if db.execute("SHOW fsync").fetchone() != ("on",):
                    raise Undecidable(f"the server of {self.name} runs with fsync off, so no admission would last")
                yield db
                self._commit(db)
        except errors.LockNotAvailable:
            raise Busy(f"the store {self.name} stayed locked for {BUSY_SECONDS} seconds") from None
        except (errors.UndefinedTable, errors.UndefinedColumn, msgspec.DecodeError) as error:
            raise Undecidable(f"the store {self.name} is damaged ({_reason(error)}): restore it") from None
        except (psycopg.Error, UnicodeError) as error:
            raise Undecidable(f"the store {self.name} cannot be used: {_reason(error)}") from None

    def _commit(self, db: _Connection) -> None:
        # A commit whose wait for a synchronous standby was cancelled succeeds, with only a warning.
        doubts: list[str] = []
        db.add_notice_handler(lambda notice: doubts.append(notice.message_primary or "a warning"))
        try:
            db.execute("COMMIT")
        except psycopg.Error as error:
            doubts.append(_reason(error))
        if doubts:
            raise Undecidable(
                f"the store {self.name} did not confirm the commit ({doubts[0]}). "
                "It may have taken effect: `observer admit --status` tells"
            )
