"""What must be true once a broker has come back. It judges by the disk and by what the workload was told."""

from collections import Counter
from contextlib import closing

from broker.keeper.fsck import check_log
from broker.protocol.replies import Result
from broker.seam import ASIDE_PREFIX
from journal import clock
from journal.errors import Refused
from journal.paths import below, join
from journal.records import Gap, Request
from journal.storage.archive import Archive, decode_record
from journal.storage.frames import Kind
from journal.verify import verify
from tests.faults.person import Edited, digest, files_in, listing
from tests.faults.workload import PLANTED, Acknowledged, Committed, Reported, Sent
from tests.support.rig import check_workspace


class Broken(AssertionError):
    """Its message begins with the rule."""


def require(holds, rule, *details):
    if not holds:
        raise Broken(f"{rule}: {' '.join(map(str, details))}")


class Oracle:
    """`found` is the tree as the broker found it. A person's work since has made the `unclear` paths anybody's."""

    def __init__(self, rig, history, found=None, unclear=()):
        self._rig, self._history = rig, history
        self._found = {digest(content): path for path, content in files_in(found or {}).items()}
        self._unclear = unclear
        self._tree = listing(rig.tree)
        self._held = {path: digest(content) for path, content in files_in(self._tree).items()}

    def _facts(self, kind):
        return [event for event in self._history if isinstance(event, kind)]

    def _records(self):
        _, end = self._rig.workspace.describe([])
        with closing(Archive.for_reading(self._rig.workspace.folder)) as archive:
            return [decode_record(payload) for kind, payload in archive.frames(end) if kind == Kind.RECORD]

    def check(self):
        self._rig.workspace.poll()
        records = self._records()
        self._check_acknowledged(records)
        excused = self._check_changes(records)
        self._check_files(records, excused)
        checked = check_workspace(self._rig.workspace)
        require(not (problems := [*checked.problems, *check_log(self._rig.home)]), "fsck", problems)
        # With no interval open, a difference gets no record.
        lost = [path for path in checked.differences if not excused(path)]
        require(not lost or not self._facts(Reported), "sealed tree lost", lost)
        self._check_retries()
        self._check_intervals()

    def _check_acknowledged(self, records):
        accepted = {r.seq: r for r in records if isinstance(r.event, Request) and r.event.outcome == "accepted"}
        for fact in self._facts(Acknowledged):
            record = accepted.get(fact.result.record)
            require(record and (record.root, record.event.id) == (fact.result.root, fact.id), "record lost", fact)
        pids = {record.event.peer.pid for record in accepted.values()}
        for fact in self._facts(Committed):
            require(fact.pid in pids, "record lost", fact)

    def _check_changes(self, records):
        """All that the tree did beside the requests shows as an outside change. Only the person may have caused one."""
        edits, theirs = self._facts(Edited), set()
        changes = [change for record in records for change in record.changes]
        unclear = _under_any_name(self._unclear, changes)
        unclear |= _held_up(self._unclear, changes)

        def excused(path):
            """A folder must stay for what a person has in it."""
            is_unclear = any(below(place, path) is not None for place in unclear)
            return is_unclear or path in theirs or any(below(path, place) for place in (*theirs, *unclear))

        for record in records:
            while edits and edits[0].time_ns <= clock.nanoseconds(record.time):
                # If a rename before the edit is lost, the edited file has its older name.
                earlier = [change for each in records[: record.seq] for change in each.changes]
                theirs |= _under_any_name([edits.pop(0).path], earlier)
            for change in record.changes:
                if isinstance(record.event, Request):
                    _follow(theirs, change)
                elif record.event.reason != "unapplied":
                    require(excused(change.path), "write lost or unrecorded", record.seq, change)
        theirs.update(edit.path for edit in edits)
        return excused

    def _check_files(self, records, excused):
        requests = [record for record in records if isinstance(record.event, Request)]
        whole = {change.after.sha256 for record in requests for change in record.changes if change.after}
        whole.update(map(digest, PLANTED.values()))
        for path, sha256 in self._held.items():
            require(sha256 in whole or excused(path), "torn file", path)
        for sha256, path in self._found.items():
            if sha256 not in self._held.values():
                require(self._is_stored(sha256), "bytes destroyed", path)
        # Where recovery leaves a rename undone, it must not remove the file under its old name.
        last_ns = max((clock.nanoseconds(record.time) for record in requests), default=0)
        for record in records if self._unclear else ():
            if isinstance(record.event, Gap) and clock.nanoseconds(record.time) > last_ns + 10**11:
                for change in record.changes:
                    sha256 = change.op == "remove" and change.before.size and change.before.sha256
                    kept = (
                        self._found.get(sha256, ASIDE_PREFIX).startswith(ASIDE_PREFIX) or sha256 in self._held.values()
                    )
                    require(kept, "moved file dropped", change)

    def _is_stored(self, sha256):
        try:
            return digest(self._rig.stored(sha256)) == sha256
        except Refused:
            return False

    def _check_retries(self):
        """A client that got no answer sends its request again."""
        rig, answered = self._rig, {fact.id: fact.result for fact in self._facts(Acknowledged)}
        for request in self._facts(Sent)[-2:]:
            if request.interval in rig.workspace.open_intervals:
                rig.interval = request.interval
                answer = rig.submit(*request.operations, id=request.id)
                if first := answered.get(request.id):
                    is_same = isinstance(answer, Result) and (answer.record, answer.replayed) == (first.record, True)
                    require(is_same, "retry", first, answer)
        events = (record.event for record in self._records() if isinstance(record.event, Request))
        counts = Counter(event.id for event in events if event.id and event.outcome == "accepted")
        require(max(counts.values(), default=1) == 1, "applied twice", counts)

    def _check_intervals(self):
        rig = self._rig
        for interval in list(rig.workspace.open_intervals):
            rig.interval = interval
            rig.seal()
        reports = self._facts(Reported)
        for interval, report in {report.summary.id: report for report in reports}.items():
            rig.interval = interval
            require(rig.home.log.catalogue.commitments(rig.interval, 1), "interval lost", rig.interval)
            verified = verify(rig.bundle(contents=True), reports[-1].trust)
            require(verified.meets_pinned_head, "log forked", rig.interval)
            if report.summary.sealed:
                sealed = (verified.seal.time, verified.seal.after_root)
                require(sealed == (report.summary.sealed, report.summary.after_root), "seal lost", rig.interval)


def _follow(theirs, change):
    """What the broker writes or removes is its own again. What it moves stays the person's."""
    if change.op == "rename":
        moved = {path for path in theirs if below(change.path, path) is not None}
        theirs -= moved | {change.to}
        theirs |= {change.to + path[len(change.path) :] for path in moved}
    elif change.op not in ("chmod", "touch"):
        theirs.discard(change.path)


def _held_up(paths, changes):
    """Recovery does not move a folder that a person has since changed, nor make the moves that build on that one."""
    moves = [change.paths for change in changes if change.op == "rename" and change.after.type == "folder"]
    folders = {name for name in _under_any_name(paths, changes) if any(name in ends for ends in moves)}
    for ends in moves:
        if any(below(a, b) is not None or below(b, a) is not None for a in ends for b in folders):
            folders.update(ends)
    return _under_any_name(folders, changes)


def _under_any_name(paths, changes):
    """A path that a person saw, and what it may be called before or after the recorded renames."""
    renames = [(change.path, change.to) for change in changes if change.op == "rename"]
    names = set(paths)
    for source, target in [*renames, *(pair[::-1] for pair in reversed(renames)), *renames]:
        for name in list(names):
            if (inner := below(source, name)) is not None:
                names.add(join(target, inner) if inner else target)
            elif below(name, source) is not None:
                names.add(target)
    return names
