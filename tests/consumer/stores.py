"""Places for stores of both kinds, and a PostgreSQL cluster of the tests' own."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from observer.admission.postgresql import SCHEMA
from tests.support.site import wait_for

PASSWORD = "hunter2-s3cret"
# PostgreSQL refuses to run as root.
_SERVER_UID = 61020


def sql(address, statement):
    with psycopg.connect(address, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


def contents_of(store):
    if isinstance(store, Path):
        return store.read_bytes() if store.exists() else None
    tables = ("pins", "declarations", "admissions", "outcomes")
    columns = (f"(SELECT array_agg(t::text ORDER BY t::text) FROM {SCHEMA}.{table} t)" for table in tables)
    with suppress(psycopg.errors.UndefinedTable):
        return sql(store, f"SELECT {', '.join(columns)}")
    return None


class Files:
    def location(self, path):
        return path

    def move_away(self, store):
        store.rename(store.with_name("away"))

    def back_up(self, store):
        """Returns what restores it."""
        copy = store.read_bytes()
        return lambda: store.write_bytes(copy)


class Cluster:
    """Its defaults are those that a store must not depend on."""

    def __init__(self, programs, folder):
        user = {"user": _SERVER_UID, "group": _SERVER_UID, "extra_groups": []} if os.geteuid() == 0 else {}
        (folder / "password").write_text(PASSWORD)
        if user:
            os.chown(folder, _SERVER_UID, _SERVER_UID)
        # initdb wants a name for its uid, which a borrowed one has only in a namespace that calls it nobody.
        named = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if user else []
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "gate",
            "--pwfile=password",
            "-A",
            "md5",
            "-N",
            "--no-locale",
            "--encoding=UTF8",
        ]
        subprocess.run([*named, *initdb], cwd=folder, check=True, stdout=subprocess.DEVNULL, **user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = [f"--port={self.port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        options += ["--synchronous_commit=off", "--default_transaction_isolation=repeatable read"]
        with (folder / "log").open("wb") as log:
            command = [programs / "postgres", "-D", "data", *options]
            self._server = subprocess.Popen(command, cwd=folder, stderr=log, **user)
        self._names = (f"store{number}" for number in count())
        self.admin = self.address("postgres")
        self._in_use, self._free = [], []
        wait_for(self._answers, pause=0.05)

    def _answers(self):
        assert self._server.poll() is None
        with suppress(psycopg.OperationalError):
            return sql(self.admin, "SELECT 1")
        return None

    def close(self):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def address(self, database):
        return f"postgresql://gate:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def location(self, _path):
        """Databases are used again, since making one is slow."""
        if not self._free:
            sql(self.admin, f"CREATE DATABASE {(name := next(self._names))}")
            self._free.append(self.address(name))
        self._in_use.append(store := self._free.pop())
        sql(store, f"DROP SCHEMA IF EXISTS {SCHEMA}, away CASCADE")
        return store

    def release(self):
        self._free += self._in_use
        self._in_use = []

    def move_away(self, store):
        sql(store, f"ALTER SCHEMA {SCHEMA} RENAME TO away")

    def back_up(self, store):
        name, copy = store.rpartition("/")[2], next(self._names)
        sql(self.admin, f"CREATE DATABASE {copy} TEMPLATE {name}")

        def restore():
            sql(self.admin, f"DROP DATABASE {name} (FORCE)")
            sql(self.admin, f"ALTER DATABASE {copy} RENAME TO {name}")

        return restore
