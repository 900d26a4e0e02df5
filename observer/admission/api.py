"""The gate as a Python API. `observer admit` is built on it."""

import os
import re
from typing import Any

import msgspec

from journal.bundle_files import lines_in
from journal.constraints import Constraints
from journal.errors import WrongCall
from journal.files import read_json, read_toml
from journal.log.heads import Trust
from journal.verify import verify
from observer.admission import gate
from observer.admission.documents import AdmissionPolicy
from observer.admission.expectations import Expectations
from observer.admission.git.explaining import GitRange, commits_of
from observer.admission.store import Store
from observer.admission.tables import Admission, AnyStore

Location = str | os.PathLike[str]


def open_store(location: Location) -> AnyStore:
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        try:
            from observer.admission.postgresql import PostgresStore
        except ImportError:
            raise WrongCall("a PostgreSQL store needs psycopg: pip install 'observer-broker[postgresql]'") from None
        return PostgresStore(text)
    # Messages quote a path, and this may be a mistyped address with a password in it.
    if re.search(r"://|:.*@|password\s*=", text):
        raise WrongCall("a store is the path of an SQLite file, or an address that begins with postgresql://")
    return Store(text)


def _read_trust(path: Location) -> Trust:
    return read_json(os.fspath(path), Trust, "trust file")


class Gate:
    """It holds no connection between calls. With `trust` or `pin`, a store that does not match is an error."""

    def __init__(self, store: Location, *, trust: Location | None = None, pin: str | None = None) -> None:
        self._store = open_store(store)
        self._expected = Expectations(None if trust is None else _read_trust(trust), pin)
        self.name = self._store.name

    @classmethod
    def create(cls, store: Location, trust: Location) -> "Gate":
        made = cls(store)
        made._store.create(_read_trust(trust))
        return made

    def pins(self) -> Trust:
        with self._store.transaction() as transaction:
            return self._expected.check(transaction)

    def origin(self) -> str:
        return self.pins().origin

    def declare(self, **constraints: Any) -> str:
        """Takes the keys of a policy's `[authority]`, and returns the text for `observer run --declaration`."""
        try:
            wanted = msgspec.convert(constraints, Constraints)
        except msgspec.ValidationError as error:
            raise WrongCall(f"a constraint is not valid: {error}") from None
        self.pins()
        return msgspec.json.encode(gate.declare(self._store, wanted)).decode()

    def admit(
        self,
        *bundles: Location,
        policy: Location | AdmissionPolicy | None = None,
        git: GitRange | None = None,
        has_command: bool = False,
        proof: Location | None = None,
    ) -> gate.Admitted:
        """Returns once all are durably admitted. `has_command` announces a call of `finish`."""
        if policy is not None and not isinstance(policy, AdmissionPolicy):
            policy = read_toml(os.fspath(policy), AdmissionPolicy, "policy")
        lines = [lines_in(os.fspath(bundle)) for bundle in bundles]
        return gate.admit_all(
            lines, self._store, policy, self._expected, git, has_command, None if proof is None else os.fspath(proof)
        )

    def finish(self, admitted: gate.Admitted, exit_status: int) -> None:
        """Record how the work that followed an admission ended."""
        with self._store.transaction() as transaction:
            Expectations(pin=admitted.pin).check(transaction)
            for admission in admitted.admissions:
                transaction.add_outcome(admission, exit_status)

    def status(self, *bundles: Location, git: GitRange | None = None) -> list[Admission | None]:
        """The admission of each bundle or interval id. With `git`, one for other commits does not count."""
        pins, commits = self.pins(), commits_of(git) if git else None
        intervals = [
            name if re.fullmatch("[0-9a-f]{32}", name) else verify(lines_in(name), pins).commitment.interval
            for name in [os.fspath(bundle) for bundle in bundles]
        ]
        with self._store.transaction() as transaction:
            found = [transaction.of_interval(interval) for interval in intervals]
        return [each if each and commits in (None, each.commits) else None for each in found]

    def admissions(self) -> list[Admission]:
        """Oldest first."""
        with self._store.transaction() as transaction:
            self._expected.check(transaction)
            return transaction.admissions()
