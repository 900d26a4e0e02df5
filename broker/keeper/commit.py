"""The write path: look, decide, record and sync, apply. It is the only way by which a request changes the tree."""

import errno
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from broker.keeper.findings import observe
from broker.keeper.pending import Pending
from broker.keeper.plan import Plan
from broker.keeper.races import Races, expected_by
from broker.keeper.real_tree import RealTree
from broker.keeper.room import NO_ROOM
from broker.protocol.operations import ABSENT, Operation, Rename, Write, paths_of
from broker.protocol.replies import Result
from broker.seam import DISPLACED, STALE, Applied
from journal import clock, mandates
from journal.canonical import digest, encode
from journal.entries import Change, Entry
from journal.errors import Denied, ObserverError, OutcomeUnknown, Refused
from journal.grants import Under
from journal.paths import join, path_fault
from journal.records import Asked, Connection, Gap, Outcome, Peer, Race, Reads, Record, Request
from journal.rules import Rules, rules_of
from journal.storage.archive import pieces
from journal.storage.contents import Incoming
from journal.storage.durable import SyncFailed
from journal.storage.journal import OpenInterval
from journal.tree.tree import Tree

# What had no effect must not fill the journal. The request's digest still covers all of it.
_MAX_ASKED, _MAX_ASKED_CHARACTERS = 16, 512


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
    # A view has told the agent already that it succeeded.
    promised: bool = False
    reverses: tuple[tuple[int, int], ...] = ()
    # For the paths that it replaces, the versions that the run has read.
    basis: dict[str, str] | None = None
    # Of a rejected request that is no change: what it asked for, and the grant that it came with.
    asked: tuple[Asked, ...] = ()
    under: tuple[Under, ...] = ()
    races: tuple[Race, ...] = ()
    answer: Result | ObserverError | None = None

    def with_contents(self) -> list[tuple[Operation, Incoming | None]]:
        contents = iter(self.contents)
        return [(op, next(contents, None) if isinstance(op, Write) else None) for op in self.operations]


Item = Submission | Reads | Connection


class Commit:
    """All the requests that were waiting, under one sync and one signature."""

    def __init__(self, real: RealTree, room: int) -> None:
        self._real = real
        self._room = room
        self._journal = real.journal
        self._rules: dict[str, Rules] = {}
        self._pending = Pending()
        self._staged: dict[int, int] = {}  # record -> the worker's ticket
        self._decided: list[tuple[Submission, Record]] = []
        self.left_unapplied = False

    def run(self, items: Sequence[Item], also_look_at: Collection[str] = ()) -> None:
        journal, real = self._journal, self._real
        submissions = [item for item in items if isinstance(item, Submission)]
        # Somebody's edit of an instant ago is recorded as theirs before anything is decided on top of it.
        observe(real, findings := real.worker.look([*self._paths(submissions), *also_look_at]))
        self._time, self._races = clock.now(), Races(journal, findings.reserved)
        for item in items:
            if isinstance(item, Submission):
                if findings.moved:
                    item.rejection = Denied("moved", "the workspace's folder was moved or replaced: seal this interval")
                self._decide(item)
            elif state := journal.intervals.get(item.interval):
                journal.record(self._time, state.commitment.actor, item, journal.tree)
        # A crash up to here leaves frames without a commit, which recovery sets aside. The tree is as it was.
        journal.commit()
        # Records, new contents and the old ones they displace are durable. After a crash, recovery applies the rest.
        outcomes = real.worker.apply(list(self._staged.values())) if self._staged else []
        conflicts = {seq: self._conclude(seq, applied) for seq, applied in zip(self._staged, outcomes, strict=True)}
        if self.left_unapplied:
            observe(real, real.worker.rescan(complete=True), "unapplied")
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
        actor, time, held = state.commitment.actor, self._time, state.commitment.authority.mandates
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
                () if changes else submission.asked or _asked(submission),
                denial.reason if denial else "",
                str(denial or "")[: 2 * _MAX_ASKED_CHARACTERS],
                first,
                submission.reverses,
                submission.races,
                submission.under or (tuple(Under(each.signed.grant.id) for each in held) if held else ()),
            )
            self._real.counters.add("requests", outcome)
            return journal.record(time, actor, request, tree or journal.tree)

        if submission.rejection:
            if submission.rejection.reason == STALE and self._find_races(submission, state):
                submission.rejection = self._races.denial(submission.races, state.commitment.prefix)
            decided = record("dropped" if submission.dropped else "denied", submission.rejection)
            if submission.promised:
                self._withdraw(submission, decided, submission.rejection)
        elif first := submission.id and journal.first_request(submission.interval, actor, submission.id):
            if _request_in(first).digest == request_digest:
                record("replayed", first=first.seq)
                submission.is_retry, decided = True, first
            else:
                message = f"the id '{submission.id}' belongs to a different request, in record {first.seq}"
                decided = record("denied", Denied("changed-retry", message))
        else:
            try:
                tree, ticket, changes = self._prepare(submission, state)
            except Denied as denial:
                decided = record("denied", denial)
                if submission.promised:
                    self._withdraw(submission, decided, denial)
            else:
                decided = record("accepted", changes=changes, tree=tree)
                self._staged[decided.seq] = ticket
        self._decided.append((submission, decided))

    def _find_races(self, submission: Submission, state: OpenInterval) -> bool:
        """What a client says that it expects counts in place of what its run has read."""
        if not submission.basis and submission.promised:
            return False
        basis = dict(submission.basis or ())
        seen: set[str] = set()
        for operation in submission.operations:
            if (expected := expected_by(operation, state.commitment)) and (path := paths_of(operation)[-1]) not in seen:
                basis[path] = expected
            seen.update(paths_of(operation))
        if basis:
            located = {join(state.commitment.prefix, path): read for path, read in basis.items() if read != ABSENT}
            submission.races = self._races.of(submission.interval, located, is_promised=submission.promised)
        return bool(submission.races)

    def _plan(self, submission: Submission, state: OpenInterval) -> Plan:
        rules = self._rules.get(submission.interval) or rules_of(state.commitment)
        self._rules[submission.interval] = rules
        rules.check_time(self._time)
        authority, accounts = state.commitment.authority, self._journal.grants
        if authority.parent and authority.parent.interval not in self._journal.intervals:
            raise Denied("expired", "the run that started this delegate has ended")
        grants = [mandate.signed.grant for mandate in authority.mandates]
        for grant in grants:
            mandates.enforce(grant, mandates.about_use(grant, accounts.get(grant.id), self._time))

        def origin(path: str, planned: Sequence[Change]) -> str:
            return Pending([*self._pending.changes, *planned]).origin(path)

        def read(path: str, entry: Entry, planned: Sequence[Change]) -> bytes:
            for content in submission.contents:
                if content.sha256 == entry.sha256:
                    if len(content.data) != content.size:
                        raise Denied("protected", f"'{path}' is too large to be checked")
                    return content.data
            return b"".join(pieces(self._real.stored(origin(path, planned), entry.sha256 or "")))

        plan = Plan(self._journal.tree, rules, self._journal.standing(state), state.commitment, read)
        for operation, given in submission.with_contents():
            content = given
            if given and given.delta:
                entry = plan.tree.entry(path := join(state.commitment.prefix, operation.path))
                if entry is None or entry.sha256 != given.delta.base:
                    content = self._real.move_append(entry, given.delta)
                    content = content or self._real.rebase(origin(path, plan.changes), entry, given.delta)
                    submission.contents[submission.contents.index(given)] = content
            try:
                plan.add(operation, content)
            except Denied as denial:
                if denial.reason == "expectation":
                    self._find_races(submission, state)
                raise
        for grant in grants:
            mandates.enforce(grant, mandates.about_request(grant, accounts, self._time, plan.changes))
        # What a view has promised is made all the same. The version that it displaces is stored.
        if self._find_races(submission, state) and authority.policy.races == "refuse" and not submission.promised:
            raise self._races.denial(submission.races, state.commitment.prefix)
        if grants:
            submission.under = tuple(mandates.under(grant, plan.changes) for grant in grants)
        return plan

    def _prepare(self, submission: Submission, state: OpenInterval) -> tuple[Tree, int, tuple[Change, ...]]:
        """The tree that it leads to, the worker's ticket and the changes."""
        waiting, fresh = len(self._pending.changes), submission.contents
        try:
            plan = self._plan(submission, state)
            self._take_room(plan.changes, submission)
            if not all(content.kept for content in fresh):
                raise Denied("quota", "the request was over the interval's quota when it arrived")
            return plan.tree, *self._real.stage(
                plan.changes, {c.sha256: c for c in fresh}, self._time, self._pending, promised=submission.promised
            )
        except (OSError, Denied) as error:
            if len(self._pending.changes) > waiting:
                self._pending = Pending(self._pending.changes[:waiting])
            # What the workspace's file system refuses is a denial. What the journal's refuses ends the commit.
            if isinstance(error, Denied | SyncFailed) or not self._journal.is_sound():
                raise
            reason = NO_ROOM if error.errno in (errno.ENOSPC, errno.EDQUOT) else "system"
            raise Denied(reason, f"the file system refused the change: {error.strerror}") from None

    def _take_room(self, changes: Sequence[Change], submission: Submission) -> None:
        """What is written, and what it displaces, must both be stored."""
        room = self._room + (self._real.room.reserve // 2 if submission.promised else 0)
        # Large contents are on the disk already.
        written = at_most = 0
        for content in submission.contents:
            written += content.delta.written if content.delta else len(content.data)
        for change in changes:
            at_most += change.before.size if change.before else 0
        if written + at_most > room:
            displaced = (entry for change in changes if (entry := change.displaced) and entry.sha256)
            if (
                written + sum(each.size for each in displaced if not self._journal.has_content(each.sha256 or ""))
                > room
            ):
                raise self._real.room.denial()
        self._room -= written

    def _withdraw(self, submission: Submission, denied: Record, denial: Denied) -> None:
        """A view said yes, and somebody else's change has since made that impossible. The bytes are kept."""
        if denial.reason == "missing" and not isinstance(submission.operations[0], Rename):
            return
        for content in submission.contents:
            if not content.delta or self._journal.has_content(content.delta.base):
                self._journal.keep(content)
        prefix = self._journal.intervals[submission.interval].commitment.prefix
        paths = tuple(join(prefix, operation.path) for operation in submission.operations)
        if denial.reason == DISPLACED:
            (content,) = submission.contents
            self._real.record_conflict(paths[0], Entry("file", 0, content.size, content.sha256), denied.seq)
        else:
            self._real.gap(Gap("withdrawn", (), paths, str(denial), submission.interval, denied.seq))

    def _conclude(self, seq: int, applied: Applied) -> tuple[str, ...]:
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
        for operation, content in submission.with_contents()[:_MAX_ASKED]
    )
