"""The consumer's store under power cuts and failing steps."""

from contextlib import contextmanager, suppress
from random import Random
from typing import NamedTuple

from journal.constraints import Constraints
from journal.errors import ObserverError
from observer.admission import gate
from observer.admission.documents import AdmissionPolicy
from observer.admission.store import Store
from tests.faults.cuts import cut_at_points, interrupt
from tests.faults.machine import machine
from tests.faults.oracle import require
from tests.support.admitting import admit
from tests.support.rig import Rig

_POLICY = AdmissionPolicy(accept_unconfined=True)


class Created(NamedTuple):
    pass


class Declared(NamedTuple):
    digest: str


class Admitted(NamedTuple):
    number: int


class Consumer:
    def __init__(self, disk):
        self._disk, self._path = disk, disk.folder / "store" / "admissions.db"
        # Outside the volumes, so that a cut costs less.
        (disk.folder / "broker").mkdir()
        rig = Rig(disk.folder / "broker")
        self._trust, self._bundles = rig.home.log.trust(), []
        for number in range(3):
            rig.open().submit(("f", b"%d" % number))
            rig.seal()
            self._bundles.append(rig.bundle())
        rig.close()

    def actions(self, random):
        admissions = [lambda number=number: self.admit(number) for number in random.choices(range(3), k=4)]
        return [self.create, *random.sample([self.declare, *admissions], 5)]

    def create(self):
        if not self._path.exists():
            Store(str(self._path)).create(self._trust)
            self._disk.note(Created())

    def declare(self):
        self._disk.note(Declared(gate.declare(Store(str(self._path)), Constraints()).reference.digest))

    def admit(self, number):
        with suppress(gate.NotAdmitted):
            admit(self._bundles[number], Store(str(self._path)), _POLICY)
            self._disk.note(Admitted(number))

    def admit_all(self):
        self.create()
        for number in range(len(self._bundles)):
            self.admit(number)

    def check(self):
        """An admission that was reported and then lost shows as a second one."""
        history = self._disk.history
        require(self._path.exists() or not any(isinstance(fact, Created) for fact in history), "store lost")
        self.admit_all()
        self.admit_all()
        admitted = [fact.number for fact in history if isinstance(fact, Admitted)]
        require(len(admitted) == len(set(admitted)), "admitted twice", admitted)
        with Store(str(self._path)).transaction() as transaction:
            require(transaction.trust().head.size == 2 * len(self._bundles), "pinned head lost")
            for fact in history:
                require(not isinstance(fact, Declared) or transaction.declaration(fact.digest), "declaration lost")


@contextmanager
def _consuming():
    with machine() as disk:
        disk.settle()
        yield disk, Consumer(disk)


def _play(disk, consumer, seed):
    with disk.recording():
        for action in consumer.actions(Random(seed)):
            try:
                action()
            except (ObserverError, OSError):
                require(disk.fault and disk.fault.struck, "failed on a working disk")
            if disk.fault and disk.fault.struck:
                disk.fault = None
                consumer.create()


def cut_store(seed, most=None, *, only=None, omits=lambda step: False):
    with _consuming() as (disk, consumer):
        disk.omits, first = omits, len(disk.history)
        _play(disk, consumer, seed)

        def restart():
            first = len(disk.history)
            with disk.recording():
                consumer.admit_all()
            return first

        def come_back(disk, history, random, _seed):
            kind = interrupt(disk, history, random, restart)
            consumer.check()
            return [kind]

        return cut_at_points(disk, first, seed, most, only, come_back)


def steps_of(seed):
    with _consuming() as (disk, consumer):
        _play(disk, consumer, seed)
        return disk.steps


def fail_store(seed, fault):
    with _consuming() as (disk, consumer):
        disk.fault = fault
        _play(disk, consumer, seed)
        disk.power_cut(disk.history, Random(fault.number))
        consumer.check()
