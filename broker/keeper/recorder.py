"""The keeper's end of a view: what the view reports takes the same path as a request on a socket."""

from collections.abc import Collection, Sequence

from broker.keeper.commit import Item, Submission
from broker.keeper.workspace import Workspace
from broker.seam import Denial, Intent, Opened
from journal.errors import Denied, ObserverError
from journal.intervals import Commitment
from journal.mandates import Standing
from journal.paths import join
from journal.records import Reads
from journal.storage.contents import Incoming


class IntervalRecorder:
    """See `broker.seam.Recorder`. What keeps the keeper from deciding at all is raised, and ends the view."""

    def __init__(self, workspace: Workspace, commitment: Commitment) -> None:
        self._workspace = workspace
        self._interval = commitment.interval
        self._prefix = commitment.prefix

    def submit(self, items: Sequence[Intent | Opened]) -> list[Denial | None]:
        prepared = [self._prepare(item) for item in items]
        self._commit(prepared)
        return [_denial_in(item.answer) if isinstance(item, Submission) else None for item in prepared]

    def _prepare(self, item: Intent | Opened) -> Item:
        if isinstance(item, Opened):
            return Reads(self._interval, item.peer, tuple((join(self._prefix, path), sha) for path, sha in item.files))
        submission = Submission(
            self._interval, item.peer, operations=item.operations, promised=item.promised, basis=item.basis
        )
        if item.denial:
            submission.rejection = Denied(item.denial.reason, item.denial.message)
        try:
            for content in item.contents:
                most = self.room() + self._workspace.room.reserve // 2 if isinstance(content, int) else None
                submission.contents.append(Incoming.of(self._workspace.spool, content, item.sha256, most))
        except OSError as error:
            submission.rejection = self._workspace.room.denial_for(error)
        return submission

    def look(self, paths: Collection[str]) -> None:
        self._commit((), [join(self._prefix, path) for path in paths])

    def _commit(self, items: Sequence[Item], paths: Collection[str] = ()) -> None:
        error = self._workspace.commit(items, paths)
        # A denial for want of room passes, and the view can go on afterwards.
        if error and not isinstance(error, Denied):
            raise error

    def room(self) -> int:
        return self._workspace.room.left()

    def standing(self) -> Standing:
        return self._workspace.standing(self._interval)


def _denial_in(answer: object) -> Denial | None:
    if isinstance(answer, ObserverError):
        return Denial(answer.reason if isinstance(answer, Denied) else "system", str(answer))
    return None
