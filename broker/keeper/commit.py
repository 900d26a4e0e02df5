"""The write path: look, decide, record and sync, apply. It is the only way by which a request changes the tree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from broker.keeper.pending import Pending
from broker.keeper.plan import Plan, paths_of
from broker.keeper.real_tree import RealTree
from broker.protocol.operations import Operation, Rename, Write
from broker.protocol.replies import Result
from journal import clock
from journal.canonical import digest, encode
from journal.entries import Change
from journal.errors import Denied, ObserverError, OutcomeUnknown, Refused
from journal.intervals import Commitment
from journal.paths import join, path_fault
from journal.records import Asked, Gap, Outcome, Peer, Record, Request
from journal.rules import Rules
from journal.storage.contents import Incoming
from journal.storage.durable import SyncFailed
from journal.tree.tree import Tree

_MAX_ASKED_CHARACTERS = 4096


@dataclass(slots=True, eq=False)
class Submission:
    """A request as the daemon received it. `contents` has one item for each write that arrived whole."""

    interval: str
    peer: Peer
    id: str = ""
    operations: Sequence[Operation] = ()
    contents: list[Incoming] = field(default_factory=list)
    # Set where the daemon could not or would not take the request.
    rejection: Denied | None = None
    dropped: bool = False
    is_retry: bool = False
    answer: Result | ObserverError | None = None

    def with_contents(self) -> list[tuple[Operation, Incoming | None]]:
        contents = iter(self.contents)
        return [(op, next(contents, None) if isinstance(op, Write) else None) for op in self.operations]


class Commit:
    """All the requests that were waiting, under one sync and one signature."""

    def __init__(self, real: RealTree, rules_of: Callable[[Commitment], Rules]) -> None:
        self._real = real
        self._journal = real.journal
        self._rules_of = rules_of
        self._pending = Pending()
        self._staged: dict[int, int] = {}  # record -> the worker's ticket
        self._decided: list[tuple[Submission, Record]] = []
        self.left_unapplied = False

    def run(self, submissions: Sequence[Submission]) -> None:
        journal, real = self._journal, self._real
        # Somebody's edit of an instant ago is recorded as theirs before anything is decided on top of it.
        real.observe(real.worker.look(self._paths(submissions)))
        for submission in submissions:
            self._decide(submission)
        # A crash up to here leaves frames without a commit, which recovery sets aside. The tree is as it was.
        journal.commit()
        # Records, new contents and the old ones they displace are durable. After a crash, recovery applies the rest.
        conflicts = {seq: self._apply(seq, ticket) for seq, ticket in self._staged.items()}
        if self.left_unapplied:
            real.observe(real.worker.rescan(complete=True), "unapplied")
        for submission, record in self._decided:
            submission.answer = self._answer(submission, record, conflicts)

    def _paths(self, submissions: Sequence[Submission]) -> list[str]:
        paths = []
        for submission in submissions:
            if state := self._journal.intervals.get(submission.interval):
                prefix = state.commitment.prefix
                asked = (path for operation in submission.operations for path in paths_of(operation))
                paths += [located for path in asked if not path_fault(located := join(prefix, path))]
        return paths

    def _decide(self, submission: Submission) -> None:
        journal = self._journal
        state = journal.intervals.get(submission.interval)
        if state is None:
            submission.answer = Refused(f"interval {submission.interval} is sealed")
            return
        actor, time = state.commitment.actor, clock.now()
        request_digest = digest("request", encode((submission.operations, [c.sha256 for c in submission.contents])))

        def record(
            outcome: Outcome,
            denial: Denied | None = None,
            changes: tuple[Change, ...] = (),
            tree: Tree | None = None,
            first: int | None = None,
        ) -> Record:
            request = Request(
                submission.interval,
                submission.peer,
                outcome,
                request_digest,
                # A request that was never looked at does not use up its id.
                "" if submission.rejection else submission.id,
                changes,
                () if changes else _asked(submission),
                denial.reason if denial else "",
                str(denial or ""),
                first,
            )
            return journal.record(time, actor, request, tree or journal.tree)

        if submission.rejection:
            decided = record("dropped" if submission.dropped else "denied", submission.rejection)
        elif first := submission.id and journal.first_request(submission.interval, actor, submission.id):
            if _request_in(first).digest == request_digest:
                record("replayed", first=first.seq)
                submission.is_retry, decided = True, first
            else:
                message = f"the id '{submission.id}' belongs to a different request, in record {first.seq}"
                decided = record("denied", Denied("changed-retry", message))
        else:
            try:
                rules = self._rules_of(state.commitment)
                rules.check_time(time)
                plan = Plan(journal.tree, rules, state.tally, state.commitment.prefix)
                for operation, content in submission.with_contents():
                    plan.add(operation, content)
                ticket, changes = self._stage(plan, submission, time)
            except Denied as denial:
                decided = record("denied", denial)
            else:
                decided = record("accepted", changes=changes, tree=plan.tree)
                self._staged[decided.seq] = ticket
        self._decided.append((submission, decided))

    def _stage(self, plan: Plan, submission: Submission, time: str) -> tuple[int, tuple[Change, ...]]:
        waiting = len(self._pending.changes)
        if not all(content.kept for content in submission.contents):
            raise Denied("quota", "the request was over the interval's quota when it arrived")
        # Content comes before the record that names it.
        contents: dict[str, bytes | Path] = {c.sha256: self._journal.keep(c) for c in submission.contents}
        try:
            return self._real.stage(plan.changes, contents, time, self._pending)
        except (OSError, Denied) as error:
            self._pending = Pending(self._pending.changes[:waiting])
            if isinstance(error, Denied | SyncFailed) or not self._journal.is_untouched():
                raise
            raise Denied("system", f"the file system refused the change: {error.strerror}") from None

    def _apply(self, seq: int, ticket: int) -> tuple[str, ...]:
        applied = self._real.worker.apply(ticket)
        if applied.asides:
            self._real.rescue(applied.asides, seq)
        if applied.failure:
            interval = next(s.interval for s, record in self._decided if record.seq == seq)
            self._real.gap(Gap("unapplied", detail=applied.failure, interval=interval, record=seq))
            self.left_unapplied = True
        return tuple(aside.path for aside in applied.asides)

    def _answer(
        self, submission: Submission, record: Record, conflicts: dict[int, tuple[str, ...]]
    ) -> Result | ObserverError:
        request = _request_in(record)
        if request.outcome != "accepted":
            return Denied(request.reason, request.detail, record.seq)
        if (self.left_unapplied or submission.is_retry) and (why := self._journal.why_unapplied(record)):
            return OutcomeUnknown(f"record {record.seq} was taken back, since {why}; `observer show` has what is left")
        digests = tuple(content.sha256 for content in submission.contents)
        return Result(
            request.interval, record.seq, record.root, digests, submission.is_retry, conflicts.get(record.seq, ())
        )


def _request_in(record: Record) -> Request:
    assert isinstance(record.event, Request)
    return record.event


def _asked(submission: Submission) -> tuple[Asked, ...]:
    return tuple(
        Asked(
            operation.op,
            operation.path[:_MAX_ASKED_CHARACTERS],
            operation.to[:_MAX_ASKED_CHARACTERS] if isinstance(operation, Rename) else "",
            content.sha256 if content and content.sha256 else None,
        )
        for operation, content in submission.with_contents()
    )
