"""A seeded stretch of a broker's life. All that it is told is noted in the disk's history, for the oracle."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from broker.keeper.opening import Opening
from broker.keeper.recorder import IntervalRecorder
from broker.protocol.operations import Chmod, Link, Mkdir, Remove, Rename, Special, Touch, Write
from broker.protocol.replies import Result
from broker.protocol.requests import Open
from broker.seam import Intent, Opened
from journal.errors import Denied
from journal.intervals import Confinement
from journal.storage.contents import INLINE_BYTES
from journal.storage.deltas import Delta
from tests.faults.person import FOLDERS, Person, digest, files_in, listing, some_path
from tests.support.rig import PEER, Rig

PLANTED = {path: f"planted {path} ".encode() * 90 for path in ("a", "b", "c", "p/a", "p/d", "p/r/e", "q/a", "q/f")}


class Sent(NamedTuple):
    interval: str
    id: str
    operations: list


class Acknowledged(NamedTuple):
    id: str
    result: Result


class Committed(NamedTuple):
    """The view was told that its intent is durable. Each has a pid of its own, by which its record is found."""

    pid: int


class Reported(NamedTuple):
    """An opening or a seal, and the pins that a consumer could take after it."""

    summary: object
    trust: object


def plant(top, *, with_link):
    for path, content in PLANTED.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(content)
    if with_link:
        (top / "f").hardlink_to(top / "c")


def start(folder):
    rig = Rig(folder)
    try:
        rig.workspace.load()
    except BaseException:
        abandon(rig)
        raise
    return rig


def abandon(rig):
    rig.die()
    rig.workspace.lapses.pulse.stop()


class Workload:
    def __init__(self, disk, random, *, with_person, rig=None):
        self._disk, self._random = disk, random
        self._person = Person(disk, random) if with_person else None
        self._sent, self._pids = [], iter(range(1000, 1 << 20))
        self.rig = rig

    def actions(self, count):
        """Each raises what the broker answers with, unless that is a denial."""
        weights = {self.request: 5, self.group: 3, self.view: 6, self.retry: 1, self.reopen: 1}
        weights |= {self.restart: 0.4, self.rotate: 0.2}
        if self._person:
            weights |= {self._person.edit: 4, self.race: 2}
        return [self.start, self.open, *self._random.choices(list(weights), list(weights.values()), k=count), self.seal]

    def start(self):
        interval = self.rig and self.rig.interval
        self.rig = None
        self.rig = start(self._disk.folder)
        self.rig.interval = interval

    def restart(self):
        try:
            self.rig.close()
        finally:
            self.start()

    def rotate(self):
        self.rig.home.rotate_key()

    def open(self):
        # Recovery seals a run's interval, and leaves a client's open.
        inspect = self._random.choice((None, lambda _: Confinement((), "none", "view", "none")))
        summary = self.rig.workspace.open(Opening(Open(str(self.rig.tree)), PEER, "personal", inspect))
        self.rig.interval = summary.id
        self._disk.note(Reported(summary, self.rig.home.log.trust()))

    def seal(self):
        if self.rig.interval:
            self._disk.note(Reported(self.rig.workspace.seal(self.rig.interval), self.rig.home.log.trust()))

    def reopen(self):
        self.seal()
        self.open()

    def _interval(self):
        self.rig.workspace.load()
        if self.rig.interval not in self.rig.workspace.open_intervals:
            self.open()
        return self.rig.interval

    def _content(self):
        size = self._random.choices((0, 20, 1500, 9000, INLINE_BYTES + 100), (1, 8, 6, 2, 1))[0]
        return self._random.randbytes(size)

    def _operations(self):
        """Most are possible in the tree as it stands. A write is (path, bytes)."""
        random, found = self._random, listing(self.rig.tree)
        file, new = random.choice([*files_in(found), "a"]), some_path(found, random)
        folder, other = (random.choice([*(path for path in found if found[path] is None), "p"]) for _ in range(2))
        new_folder = some_path(found, random, FOLDERS)
        choices = [
            *[lambda: [(file, self._content())], lambda: [(new, self._content())], lambda: [Rename(file, new)]] * 2,
            lambda: [(f"{new_folder}/{random.choice(FOLDERS)}/a", self._content())],
            lambda: [(f"{file}.tmp", self._content()), Rename(f"{file}.tmp", file)],
            lambda: [Rename(folder, new_folder)],
            lambda: [Rename(folder, "swap"), Rename(other, folder), Rename("swap", other)],
            lambda: [Rename(folder, new_folder), Mkdir(folder)],
            lambda: [Remove(random.choice((file, file, folder)), recursive=True)],
            lambda: [Remove(file), Mkdir(file)],
            lambda: [Mkdir(new_folder)],
            lambda: [random.choice((Link(new, file), Special(new, "fifo", 0o600)))],
            lambda: [random.choice((Chmod(file, 0o600), Chmod(file, 0o755), Chmod(folder, 0o750)))],
            lambda: [Touch(file, str(random.choice((10**18, self._disk.now_ns()))))],
        ]
        return random.choice(choices)()

    def _new_request(self, operations=None):
        operations = operations or [op for _ in range(self._random.choice((1, 1, 2, 3))) for op in self._operations()]
        return Sent(self._interval(), self._random.randbytes(8).hex(), operations)

    def _send(self, requests):
        self._sent += requests
        for request in requests:
            self._disk.note(request)
        submissions = [self.rig.submission(*request.operations, id=request.id) for request in requests]
        self.rig.workspace.commit(submissions)
        for submission in submissions:
            if isinstance(submission.answer, Result):
                self._disk.note(Acknowledged(submission.id, submission.answer))
        for submission in submissions:
            if not isinstance(submission.answer, Result | Denied):
                raise submission.answer

    def request(self):
        self._send([self._new_request()])

    def group(self):
        self._send([self._new_request() for _ in range(3)])

    def probe(self):
        """A write that nothing but a broken broker refuses."""
        self._send([self._new_request([("probe", self._random.randbytes(9))])])
        assert isinstance(self._disk.history[-1], Acknowledged), "the write was denied"

    def resume(self, history):
        """As a client does after a crash: the request that got no answer again, then new ones."""
        self._sent = [event for event in history if isinstance(event, Sent)]
        for request in self._sent[-3:]:
            if request.interval in self.rig.workspace.open_intervals:
                self.rig.interval = request.interval
                self._send([request])
        self.probe()

    def retry(self):
        if earlier := [request for request in self._sent if request.interval == self._interval()]:
            self._send([self._random.choice(earlier)])

    def race(self):
        """The person saves a file between its record and its replacement."""
        path = self._random.choice([*files_in(listing(self.rig.tree)), "a"])
        request = self._new_request([(path, self._content())])
        self.rig.before("apply", lambda: self._person.edit(path))
        try:
            self._send([request])
        finally:
            with suppress(AttributeError):
                del self.rig.worker.apply

    def view(self):
        interval, files = self._interval(), files_in(listing(self.rig.tree))
        intents = [intent for _ in range(self._random.randint(1, 3)) for intent in self._intents(files)]
        recorder = IntervalRecorder(self.rig.workspace, self.rig.workspace.open_intervals[interval])
        read = Opened(PEER, [(path, digest(content)) for path, content in list(files.items())[:1]])
        for intent, denial in zip(intents, recorder.submit([*intents, read]), strict=False):
            if not denial:
                self._disk.note(Committed(intent.peer.pid))

    def _intents(self, files):
        if files and self._random.random() < 0.5:
            path = self._random.choice(list(files))
            delta, files[path] = _some_delta(files[path], self._random)
            operations = [(path, delta)]
        else:
            operations = self._operations()
        for operation in operations:
            peer = replace(PEER, pid=next(self._pids))
            if isinstance(operation, tuple):
                write = Write(operation[0], mtime=str(self._disk.now_ns()))
                yield Intent(peer, [write], [operation[1]], promised=True)
            else:
                yield Intent(peer, [operation], promised=True)


def _some_delta(old, random):
    """An append, a write in the middle, or a cut and a write. Returns it and what it leads to."""
    keep = random.choice((len(old), len(old), len(old) // 2))
    offset, data = random.choice((keep, keep // 3)), random.randbytes(random.choice((10, 1200)))
    new = old[:offset] + data + old[offset + len(data) : keep]
    return Delta(digest(old), keep, len(new), [(offset, data)], digest(new), offset == len(old)), new
