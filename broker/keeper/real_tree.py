"""The keeper's dealings with the real tree: storing old bytes, staging, applying, and recording what it finds there."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from broker.keeper.pending import Pending
from broker.seam import Aside, Content, Findings, Listing, Step, Worker
from journal import clock
from journal.bundle import PIECE_BYTES
from journal.entries import Change, Entry, is_folder, op_between
from journal.errors import Denied
from journal.paths import join
from journal.records import OUTSIDE, Baseline, Gap, GapReason
from journal.storage.contents import Incoming
from journal.storage.journal import Journal
from journal.tree.tree import Tree

_ITEMS_PER_GAP = 1000


class RealTree:
    def __init__(self, journal: Journal, worker: Worker, spool: Path) -> None:
        self.journal = journal
        self.worker = worker
        self._spool = spool

    def gap(self, gap: Gap, tree: Tree | None = None) -> None:
        self.journal.record(clock.now(), OUTSIDE, gap, tree or self.journal.tree)

    def save(self, path: str) -> str:
        """Store the bytes of a file, durably by the next commit. Returns their digest."""
        content = Incoming(self._spool)
        try:
            with open(self.worker.read(path), "rb", buffering=0) as file:
                while chunk := file.read(PIECE_BYTES):
                    content.add(chunk)
            content.finish()
            self.journal.keep(content)
        finally:
            content.discard()
        return content.sha256

    def stage(
        self, changes: Iterable[Change], contents: Mapping[str, bytes | Path], time: str, pending: Pending
    ) -> tuple[int, tuple[Change, ...]]:
        """Store what the changes will displace, and have the worker prepare them. Returns its ticket and them."""
        steps = []
        with ExitStack() as opened:
            for change in changes:
                content: Content | None = None
                if change.before and change.before.sha256 and change.op != "chmod":
                    self._save_expected(pending.origin(change.destination), change.before.sha256)
                if change.op == "write":
                    assert change.after and change.after.sha256
                    stored = contents[change.after.sha256]
                    content = stored if isinstance(stored, bytes) else opened.enter_context(stored.open("rb")).fileno()
                steps.append(Step(self._with_inode(change, pending), pending.near(change.destination), content))
                pending.add(change)
            return self.worker.stage(steps, clock.nanoseconds(time)), tuple(step.change for step in steps)

    def _save_expected(self, path: str, sha256: str) -> None:
        if not self.journal.has_content(sha256) and self.save(path) != sha256:
            self.worker.distrust(path)
            raise Denied("conflict", f"somebody changed '{path}' an instant ago: look at it and try again")

    def _with_inode(self, change: Change, pending: Pending) -> Change:
        if (
            change.op == "rename"
            and is_folder(change.after)
            and (found := self.worker.sight(pending.origin(change.path)))
        ):
            return replace(change, inode=str(found.inode))
        return change

    def rescue(self, asides: Sequence[Aside], record: int | None = None) -> None:
        """Store and record unexpected bytes that were displaced, and only then remove them."""
        rescued = []
        for aside in asides:
            found = self.worker.sight(aside.name)
            # What cannot be stored stays where it is, and the next scan records it.
            if found is None or found.entry.type in ("folder", "opaque"):
                continue
            saved = replace(found.entry, sha256=self.save(aside.name)) if found.entry.sha256 else found.entry
            self.record_conflict(aside.path, saved, record)
            rescued.append(aside)
        self.journal.commit()
        for aside in rescued:
            self.worker.discard(aside)

    def record_conflict(self, path: str, saved: Entry, record: int | None = None) -> None:
        where = f"`observer cat {saved.sha256}` prints it" if saved.sha256 else "this record describes it"
        detail = f"a version that the broker had not seen was displaced; {where}"
        self.gap(Gap("conflict", paths=(path,), detail=detail, record=record, saved=saved))

    def adopt(self, findings: Findings) -> None:
        """Take what a scan found while no interval was open."""
        tree = self.journal.tree
        for listing in findings.listings:
            if differences := {name: new for name, old, new in _compare(tree, listing) if old != new}:
                tree = tree.merge(listing.folder, differences)
        if tree.root != self.journal.tree.root:
            self.journal.record(clock.now(), OUTSIDE, Baseline(), tree)

    def observe(self, findings: Findings, reason: GapReason = "outside-change") -> None:
        """Record what a scan found while intervals were open."""
        for blind in findings.blind:
            self.gap(Gap(blind.reason, paths=blind.paths, detail=blind.detail))
        gaps = _Gaps(self)
        for listing in findings.listings:
            touched, refreshed = set(listing.touched), set(listing.refreshed)
            for name, old, new in _compare(gaps.tree, listing):
                path = join(listing.folder, name)
                if old != new:
                    for change in _changes_between(gaps.tree, path, old, new):
                        gaps.add("git-index-refresh" if name in refreshed else reason, change)
                elif name in touched and reason == "outside-change":
                    gaps.add("git-index-refresh" if name in refreshed else "outside-touch", path)
        gaps.flush()


class _Gaps:
    """Packs consecutive findings of one reason into records of bounded size."""

    def __init__(self, real: RealTree) -> None:
        self._real = real
        self.tree = real.journal.tree
        self._reason: GapReason | None = None
        self._changes: list[Change] = []
        self._paths: list[str] = []

    def add(self, reason: GapReason, item: Change | str) -> None:
        if reason != self._reason or len(self._changes) + len(self._paths) >= _ITEMS_PER_GAP:
            self.flush()
        self._reason = reason
        if isinstance(item, Change):
            self.tree = self.tree.apply(item)
            self._changes.append(item)
        else:
            self._paths.append(item)

    def flush(self) -> None:
        if self._reason:
            self._real.gap(Gap(self._reason, tuple(self._changes), tuple(self._paths)), self.tree)
        self._reason, self._changes, self._paths = None, [], []


def _compare(tree: Tree, listing: Listing) -> list[tuple[str, Entry | None, Entry | None]]:
    """Each name in the listing, with what the tree holds and what was found."""
    # The folder vanished while it was being listed.
    if listing.folder and not is_folder(tree.entry(listing.folder)):
        return []
    if not listing.complete:
        return [(name, tree.entry(join(listing.folder, name)), new) for name, new in listing.entries.items()]
    known = tree.listing(listing.folder)
    return [(name, known.get(name), listing.entries.get(name)) for name in sorted(known.keys() | listing.entries)]


def _changes_between(tree: Tree, path: str, old: Entry | None, new: Entry | None) -> list[Change]:
    changes = []
    if is_folder(old) and not is_folder(new):
        changes = [Change("remove", inner, entry) for inner, entry in reversed(list(tree.walk(path)))]
    return [*changes, Change(op_between(old, new), path, old, new)]
