"""From actions to edges, in one pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from broker.protocol.graph import Action, Participant
from journal.records import OUTSIDE
from observer.graph.files import Draft, File, Version
from observer.graph.model import Edge, EdgeKind, Ending


class Key(NamedTuple):
    kind: EdgeKind
    source: str
    target: str
    resource: str | None = None
    ending: Ending | None = None


@dataclass(slots=True)
class _Sum:
    order: int
    count: int = 0
    actions: list[int] = field(default_factory=list)


class Edges:
    """Sums up all that has the same key."""

    def __init__(self) -> None:
        self._sums: dict[Key, _Sum] = {}

    def add(self, key: Key, order: int, actions: Iterable[int], count: int = 1) -> None:
        found = self._sums.get(key) or self._sums.setdefault(key, _Sum(order))
        found.order, found.count = min(found.order, order), found.count + count
        found.actions += actions

    def in_order(self) -> list[Edge]:
        return [
            Edge(kind, source, target, each.count, each.order, sorted(set(each.actions)), resource, ending)
            for (kind, source, target, resource, ending), each in sorted(self._sums.items(), key=lambda p: p[1].order)
        ]


def edges_of(actions: Sequence[Action], participants: Mapping[str, Participant]) -> list[Edge]:
    """`actions` are in order."""
    linker = _Linker(actions, participants)
    for number, action in enumerate(actions):
        linker.take(number, action)
    return linker.finish()


class _Linker:
    def __init__(self, actions: Sequence[Action], participants: Mapping[str, Participant]) -> None:
        self._actions, self._participants = actions, participants
        self._top, self._edges = File(), Edges()
        # Which resource these touched is known only at the end.
        self._on_drafts: list[tuple[int, EdgeKind, str, Draft]] = []
        # Only what some conflict will ask for is remembered.
        self._raced = {(each.agent, each.to or each.path) for each in actions if each.rival}
        self._reads: dict[tuple[str, str, str | None], int] = {}
        self._requests: dict[tuple[str, int], int | None] = {
            (each.chain, each.request): None for each in actions if each.request is not None
        }

    def take(self, number: int, action: Action) -> None:
        if (action.chain, action.record) in self._requests:
            self._requests[action.chain, action.record] = number
        if action.op == "delegate" and action.to:
            self._edges.add(Key("delegation", action.agent, action.to), number, [number])
        elif not action.path or action.outcome == "replayed":
            return
        elif action.op == "connect":
            self._touch(number, "connect" if action.outcome == "allowed" else "denied", action.path)
        elif action.op == "gap":
            self._gap(number, action)
        elif action.op == "read":
            self._read(number, action)
        else:
            if action.rival:
                self._race(number, action)
            if action.outcome in ("accepted", OUTSIDE):
                self._change(number, action)
            else:
                self._denial(number, action)

    def finish(self) -> list[Edge]:
        for number, kind, path, draft in self._on_drafts:
            if draft.path == path:
                self._touch(number, kind, path)
            else:
                # The rename is the one write. What was done under the old name only shows how it came about.
                self._edges.add(Key("write", draft.agent, draft.path), draft.placed, [number], count=0)
        return self._edges.in_order()

    def _touch(self, number: int, kind: EdgeKind, path: str, file: File | None = None) -> None:
        action = self._actions[number]
        if file and file.draft and file.draft.agent != action.agent:
            file.draft = None
        if path in action.traced:
            return
        if file and file.draft:
            self._on_drafts.append((number, kind, path, file.draft))
        else:
            self._edges.add(Key(kind, action.agent, path), number, [number])

    def _read(self, number: int, action: Action) -> None:
        file = self._top.at(action.path)
        self._touch(number, "read", action.path, file)
        if (action.agent, action.path) in self._raced:
            self._reads[action.agent, action.path, action.sha256] = number
        if (version := file.version(action.sha256)) and self._could_read(action, version):
            self._read_after_write(number, version)
        else:
            file.unexplained_reads = file.unexplained_reads or []
            file.unexplained_reads.append(number)

    def _could_read(self, read: Action, version: Version) -> bool:
        """A read is recorded a moment late, so its version may be replaced by then. But not before the run began."""
        if version.replaced is None:
            return True
        replacement, reader = self._actions[version.replaced], self._participants.get(read.agent)
        start = reader.starts.get(replacement.chain) if reader else None
        return start is not None and replacement.record >= start

    def _read_after_write(self, number: int, version: Version) -> None:
        read, writer = self._actions[number], self._actions[version.written].agent
        if writer != read.agent:
            key = Key("read-after-write", writer, read.agent, read.path)
            self._edges.add(key, number, [version.written, version.placed, number])

    def _change(self, number: int, action: Action) -> None:
        path = action.to or action.path
        file = self._top.at(path)
        version = Version(action.sha256, number, number) if action.sha256 else None
        if action.to:
            version = self._move(number, action, file, version)
        elif action.is_new and action.op == "write" and action.agent != OUTSIDE and not action.traced:
            file.draft = Draft(action.agent, path, number)
        self._touch(number, "write", path, file)
        if action.op in ("chmod", "touch"):
            return
        if version and action.agent == OUTSIDE:
            # An outside edit is recorded when it is noticed, which can be after a run has read it.
            for read in file.unexplained_reads or ():
                if self._actions[read].sha256 == version.sha256 and self._was_open(self._actions[read].agent, action):
                    self._read_after_write(read, version)
        file.hold(version, number)
        file.unexplained_reads = None
        if file.changed is not None and self._actions[file.changed].agent != action.agent:
            file.changed_before = file.changed
        file.changed = number
        if action.op == "remove" or (action.to and not action.is_new):
            file.draft = None

    def _was_open(self, agent: str, action: Action) -> bool:
        participant = self._participants.get(agent)
        return participant is not None and action.time <= (participant.sealed or action.time)

    def _move(self, number: int, action: Action, target: File, version: Version | None) -> Version | None:
        """The version keeps its writer. Where no record shows one, the mover stands in."""
        source = self._top.at(action.path)
        if source.draft and source.draft.agent == action.agent and action.to not in action.traced:
            source.draft.path, source.draft.placed = action.to, number
        else:
            self._touch(number, "write", action.path)
            source.draft = None
        if version and source.current and source.current.sha256 == version.sha256:
            version = version._replace(written=source.current.written)
        source.hold(None, number)
        target.draft, target.children = source.draft, source.children
        source.draft = source.children = None
        return version

    def _denial(self, number: int, action: Action) -> None:
        path, draft = action.to or action.path, self._top.at(action.path).draft
        self._touch(number, "denied", path)
        if action.to and not (draft and draft.agent == action.agent):
            self._touch(number, "denied", action.path)
        if action.reason == "conflict" and not action.rival:
            self._conflict(number, "prevented", path, action.agent, self._last_by_another(path, action.agent))

    def _race(self, number: int, action: Action) -> None:
        path, rival = action.to or action.path, action.rival
        assert rival
        theirs = self._top.at(path).version(rival.found)
        shown = [self._reads.get((action.agent, path, rival.read)), theirs.placed if theirs else None, number]
        key = Key("conflict", rival.agent, action.agent, path, "lost" if action.outcome == "accepted" else "prevented")
        self._edges.add(key, number, (each for each in shown if each is not None))

    def _gap(self, number: int, action: Action) -> None:
        if action.reason in ("outside-touch", "git-index-refresh"):
            self._touch(number, "write", action.path, self._top.at(action.path))
        elif action.reason == "conflict":
            own = self._requests[action.chain, action.request] if action.request is not None else None
            if own is None:
                own = self._last_by_another(action.path, OUTSIDE)
            agent = OUTSIDE if own is None else self._actions[own].agent
            # An accepted change displaces only what no record showed. A denied one lost to a recorded change.
            is_denied = own is not None and self._actions[own].outcome == "denied"
            theirs = self._last_by_another(action.path, agent) if is_denied else None
            self._conflict(number, "displaced", action.path, agent, theirs, own)

    def _last_by_another(self, path: str, agent: str) -> int | None:
        file = self._top.at(path)
        changes = (each for each in (file.changed, file.changed_before) if each is not None)
        return next((each for each in changes if self._actions[each].agent != agent), None)

    def _conflict(
        self, number: int, ending: Ending, path: str, agent: str, theirs: int | None, own: int | None = None
    ) -> None:
        other = OUTSIDE if theirs is None else self._actions[theirs].agent
        shown = (each for each in (theirs, own, number) if each is not None)
        self._edges.add(Key("conflict", other, agent, path, ending), number, shown)
