"""From what the worker found in the real tree to records."""

import os
from itertools import islice

from broker.keeper.real_tree import RealTree
from broker.seam import Findings, Listing
from journal import clock
from journal.entries import Change, Entry, is_folder, op_between
from journal.intervals import MAX_EXAMPLES
from journal.paths import join
from journal.records import OUTSIDE, Baseline, Gap, GapReason
from journal.tree.tree import Tree

_ITEMS_PER_GAP = 1000


def adopt(real: RealTree, findings: Findings) -> list[str]:
    """Take what a scan found while no interval was open. Returns the first few paths that differed."""
    tree, paths = real.journal.tree, list[str]()
    for listing in findings.listings:
        if differences := {name: new for name, old, new in _compare(tree, listing) if old != new}:
            tree = tree.merge(listing.folder, differences)
            paths += (join(listing.folder, name) for name in islice(differences, MAX_EXAMPLES - len(paths)))
    if tree.root != real.journal.tree.root:
        real.journal.record(clock.now(), OUTSIDE, Baseline(), tree)
    return paths


def differences(real: RealTree, findings: Findings) -> list[str]:
    """The paths where a survey and the recorded tree disagree."""
    compared = ((listing, _compare(real.journal.tree, listing)) for listing in findings.listings)
    # What the broker itself made unreadable is still what it was.
    unread = set(findings.opaque)
    paths = (join(listing.folder, name) for listing, names in compared for name, old, new in names if old != new)
    return [path for path in paths if path not in unread]


def observe(real: RealTree, findings: Findings, reason: GapReason = "outside-change") -> None:
    """Record what a scan found while intervals were open."""
    for blind in findings.blind:
        real.gap(Gap(blind.reason, paths=blind.paths, detail=blind.detail, since=blind.since))
    for path, fd in findings.orphans:
        status = os.fstat(fd)
        if real.can_save(status.st_size):
            content = real.save_and_close(fd)
            real.record_conflict(path, Entry("file", status.st_mode & 0o7777, content.size, content.sha256))
        else:
            os.close(fd)
            real.gap(Gap("no-room", paths=(path,), detail="a replaced file was written to, and is too large to store"))
    gaps = _Gaps(real)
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
