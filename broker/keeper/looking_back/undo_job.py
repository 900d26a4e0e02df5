"""Planning one workspace's undo, and carrying it out through the ordinary write path."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from broker.keeper.commit import Submission
from broker.keeper.looking_back.steps import Steps, Window
from broker.keeper.looking_back.undoing import Reversal
from broker.keeper.plan import MAX_CHANGES
from broker.keeper.real_tree import RealTree
from broker.keeper.reports import summarize
from broker.keeper.workspace import Workspace
from broker.protocol.review import Net, OnConflict, UndoPlan
from journal.canonical import digest, encode
from journal.entries import Entry
from journal.errors import Denied, ObserverError, Refused
from journal.paths import below
from journal.records import Peer
from journal.storage.archive import Archive, pieces
from journal.storage.contents import Incoming
from journal.storage.history import History

_MAX_READ_BYTES = 128 << 20


class Part(NamedTuple):
    """What a selection covers of one chain. `paths` are the chain's."""

    workspace: str
    interval: str
    prefix: str
    windows: Sequence[Window]
    paths: Sequence[str]


class UndoJob:
    def __init__(self, workspace: Workspace, part: Part, on_conflict: OnConflict) -> None:
        self._workspace, self._part, self._on_conflict = workspace, part, on_conflict

    def plan(self) -> UndoPlan:
        with self._workspace.up_to_date() as real:
            return self._plan(real)[0]

    def _local(self, path: str) -> str:
        return below(self._part.prefix, path) or "."

    def _plan(self, real: RealTree) -> tuple[UndoPlan, Reversal]:
        part, journal, local = self._part, real.journal, self._local

        def read(path: str, entry: Entry) -> bytes | None:
            with suppress(OSError, Denied):
                if entry.sha256 and entry.size <= _MAX_READ_BYTES:
                    is_there = journal.has_content(entry.sha256) or journal.tree.entry(path) == entry
                    return b"".join(pieces(real.stored(path, entry.sha256))) if is_there else None
            return None

        with closing(Archive.for_reading(self._workspace.folder)) as archive:
            reversal = Reversal(
                Steps(History(archive, journal.end)), part.windows, part.prefix, part.paths, journal.tree, read
            )
            reversal.decide(self._on_conflict)
            if self._on_conflict == "skip":
                reversal.skip(self._missing(reversal, journal))
            dependents = reversal.dependents(lambda interval: summarize(journal, interval).counts.accepted)
        if len(reversal.targets) > MAX_CHANGES // 2:
            raise Refused(
                f"one undo holds at most {MAX_CHANGES // 2:,} paths, and this has more: undo it folder by folder"
            )
        plan = UndoPlan(
            part.workspace,
            part.interval,
            [Net(local(path), reversal.now.entry(path), entry) for path, entry in sorted(reversal.targets.items())],
            [replace(conflict, path=local(path)) for path, conflict in sorted(reversal.conflicts.items())],
            sorted(map(local, reversal.kept)),
            list(map(local, self._missing(reversal, journal))),
            [replace(folder, path=local(folder.path)) for folder in reversal.git],
        )
        # Who has read what may grow meanwhile, and so may a refreshed index change, without its being another plan.
        shown = [net if net.path.rpartition("/")[2] != "index" else replace(net, before=None) for net in plan.changes]
        plan.digest = digest("undo", encode(replace(plan, changes=shown)))
        plan.dependents = [
            replace(each, read=list(map(local, each.read)), changed=list(map(local, each.changed)))
            for each in dependents
        ]
        return plan, reversal

    def _missing(self, reversal: Reversal, journal: Archive) -> list[str]:
        standing = self._standing(reversal)
        return [
            operation.path
            for operation, entry in reversal.operations()
            if entry and entry.sha256 and entry.sha256 not in standing and not journal.has_content(entry.sha256)
        ]

    @staticmethod
    def _standing(reversal: Reversal) -> dict[str | None, str]:
        """A file that was only moved was never stored. Its bytes are still in the tree."""
        held = ((path, reversal.now.entry(path)) for path in (*reversal.conflicts, *reversal.targets))
        return {entry.sha256: path for path, entry in held if entry and entry.sha256}

    def carry_out(self, interval: str, peer: Peer, expected: str, merged: Mapping[str, Incoming]) -> UndoPlan:
        """In one turn and one record. `interval` is open for it."""
        with self._workspace.up_to_date(rescan=False) as real:
            plan, reversal = self._plan(real)
            if plan.digest != expected:
                raise Refused(f"{plan.workspace} has changed since the plan was made, so nothing was undone: try again")
            self.check(plan, merged)
            for path, conflict in reversal.conflicts.items():
                if conflict.can_merge and (content := merged.get(self._local(path))):
                    reversal.merge(path, content.sha256, content.size)
            submission = self._submission(real, reversal, Submission(interval, peer), merged)
            if submission.operations:
                self._workspace.commit([submission])
                if isinstance(submission.answer, ObserverError):
                    raise submission.answer
        return replace(plan, done_in=interval)

    def check(self, plan: UndoPlan, merged: Collection[str]) -> None:
        if plan.missing:
            raise Refused(f"the earlier bytes of '{plan.missing[0]}' are not stored, so nothing was undone")
        unsettled = [
            conflict.path for conflict in plan.conflicts if not conflict.can_merge or conflict.path not in merged
        ]
        if unsettled and self._on_conflict in ("stop", "merge"):
            raise Refused(f"'{unsettled[0]}' is in conflict, so nothing was undone")

    def _submission(
        self, real: RealTree, reversal: Reversal, submission: Submission, merged: Mapping[str, Incoming]
    ) -> Submission:
        standing, fresh, operations = self._standing(reversal), {each.sha256: each for each in merged.values()}, []
        for operation, entry in reversal.operations():
            operations.append(replace(operation, path=self._local(operation.path)))
            if entry and entry.sha256:
                if entry.sha256 not in fresh and entry.sha256 in standing:
                    real.save_expected(standing[entry.sha256], entry.sha256)
                submission.contents.append(fresh.get(entry.sha256) or Incoming.stored(entry.sha256, entry.size))
        submission.operations, submission.reverses = operations, reversal.reversed_records()
        return submission
