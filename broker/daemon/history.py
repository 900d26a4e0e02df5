"""Telling a run the history of a path that it can see."""

from collections.abc import Sequence
from functools import partial

from broker.daemon.connection import Connection
from broker.daemon.lane import Lane
from broker.daemon.selecting import Readable
from broker.daemon.session import Handlers
from broker.protocol.history import AskHistory, Past, check_visible, past_of
from broker.protocol.replies import Summary
from broker.seam import MountedView
from journal.errors import Refused
from journal.paths import below, join
from journal.rules import rules_of
from journal.storage.history import LAST


def on_a_runs_socket(connection: Connection, parts: Sequence[tuple[Lane, Summary, MountedView | None]]) -> Handlers:
    """Only for a peer that is in the run's sandbox."""
    in_thread = connection.allowance.in_thread

    async def history(request: AskHistory) -> Past:
        part = next((part for part in parts if request.workspace in (None, part[1].workspace)), None)
        if part is None:
            raise Refused("a run's socket tells only the history of the run's own workspaces")
        lane, summary, view = part
        if view:
            await in_thread(view.settle, connection.peer, [], {})
        chain = await Readable.of(lane)
        await connection.take_slot()
        return await in_thread(_look_up, chain, summary.id, request)

    return {AskHistory: history}


def _look_up(chain: Readable, interval: str, request: AskHistory) -> Past:
    with chain.steps() as steps:
        commitment = steps.commitment(interval)
        hidden, prefix = rules_of(commitment).hide, commitment.prefix
        check_visible(request.path, hidden)
        last = LAST if request.before is None else request.before - 1
        found = steps.of_path(join(prefix, request.path), 0, last, newest_first=True)
        return past_of(found, request.limit, hidden, partial(below, prefix))
