"""From net changes or steps to pairs of versions with their bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from broker.protocol.review import Net, Step
from journal.entries import Entry
from journal.paths import unspell
from observer.review import lines
from observer.review.contents import MAX_READ_BYTES, Contents
from observer.review.queries import batches

_FILES_PER_BATCH, _BYTES_PER_BATCH = 400, 16 << 20


def _has_bytes(entry: Entry | None) -> bool:
    return entry is not None and entry.type in ("file", "link")


@dataclass
class Difference:
    """`old` and `new` are None where the bytes were not needed, or cannot be had."""

    old_path: str
    path: str
    before: Entry | None
    after: Entry | None
    is_mixed: bool = False
    step: Step | None = None
    old: bytes | None = None
    new: bytes | None = None

    @property
    def has_bytes(self) -> bool:
        """Else it is a folder or something special, which no patch can hold."""
        return _has_bytes(self.before) or _has_bytes(self.after)

    @property
    def keeps_bytes(self) -> bool:
        before, after = self.before, self.after
        return bool(before and after and (before.sha256, before.target) == (after.sha256, after.target))

    @property
    def is_known(self) -> bool:
        return self.keeps_bytes or (self.old is not None and self.new is not None)

    @property
    def why_unknown(self) -> str:
        is_large = any(entry and entry.size > MAX_READ_BYTES for entry in (self.before, self.after))
        return f"it is larger than {MAX_READ_BYTES >> 20} MiB" if is_large else "its bytes are not stored"

    @property
    def is_binary(self) -> bool:
        return any(lines.is_binary(data) for data in (self.old, self.new) if data)

    @property
    def status(self) -> str:
        if not self.before or not self.after:
            return "added" if self.after else "removed"
        return "renamed" if self.old_path != self.path else "changed"

    @cached_property
    def compared(self) -> tuple[list[bytes], list[bytes], list[lines.Edit]]:
        old, new = (
            ([], []) if self.is_binary or not self.is_known else map(lines.lines_of, (self.old or b"", self.new or b""))
        )
        return old, new, lines.edits(old, new)

    @property
    def counts(self) -> tuple[int, int]:
        """Lines added, and lines removed."""
        edits = self.compared[2]
        return sum(edit.new_end - edit.new_start for edit in edits), sum(edit.end - edit.start for edit in edits)


def _one_type_each(difference: Difference) -> Iterator[Difference]:
    before, after = difference.before, difference.after
    if before and after and before.type != after.type:
        yield replace(difference, path=difference.old_path, after=None)
        yield replace(difference, old_path=difference.path, before=None)
    else:
        yield difference


def of_nets(nets: Sequence[Net]) -> list[Difference]:
    """A file that was moved to a free path is a rename, and so is one with the very bytes of a removed file."""
    by_path = {net.path: net for net in nets}
    removed = {net.before.sha256: net.path for net in nets if net.before and net.before.size and not net.after}
    moved: dict[str, Net] = {}
    taken = set()
    for net in nets:
        if net.after and _has_bytes(net.after) and not net.before:
            source = by_path.get(net.origin or removed.get(net.after.sha256, ""))
            if source and source.before and source.before.type == net.after.type and source.path not in taken:
                moved[net.path] = source
                taken.add(source.path)
    found: list[Difference] = []
    for net in nets:
        source = moved.get(net.path)
        before = source.before if source else None if net.path in taken else net.before
        if before or net.after:
            found += _one_type_each(Difference((source or net).path, net.path, before, net.after, net.is_mixed))
    return found


def of_steps(steps: Sequence[Step]) -> list[Difference]:
    """A draft that is renamed over a file is that file's next version."""
    moved = {(step.record, step.path) for step in steps if step.source and not step.before}
    found: list[Difference] = []
    for step in steps:
        if (step.record, step.path) in moved:
            found.append(Difference(step.source, step.path, step.after, step.after, step=step))
        elif (step.record, step.target) not in moved:
            found += _one_type_each(Difference(step.path, step.path, step.before, step.after, step=step))
    return found


def with_bytes(differences: Sequence[Difference], contents: Contents) -> Iterator[Difference]:
    """Copies, so that only one batch's bytes are in memory."""

    def needed(difference: Difference) -> list[tuple[str, Entry]]:
        pairs = ((difference.old_path, difference.before), (difference.path, difference.after))
        return [(path, entry) for path, entry in pairs if entry and not difference.keeps_bytes]

    def size_of(difference: Difference) -> int:
        return sum(entry.size for _, entry in needed(difference))

    for batch in batches(differences, _FILES_PER_BATCH, size_of, _BYTES_PER_BATCH):
        found = contents.read(version for difference in batch for version in needed(difference))
        for each in batch:
            old, new = (
                found.get(entry.sha256) if entry and entry.sha256 else unspell(entry.target) if entry else b""
                for entry in (each.before, each.after)
            )
            yield each if each.keeps_bytes else replace(each, old=old, new=new)
