"""What would take a selection back in the tree as it is now, without costing anybody else a byte."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from broker.keeper.looking_back import git_folders
from broker.keeper.looking_back.steps import Course, Steps, Window, courses_of
from broker.protocol.operations import Chmod, Link, Mkdir, Operation, Remove, Special, Write
from broker.protocol.review import Conflict, Dependent, GitFolder, OnConflict
from journal.entries import Entry, is_folder
from journal.paths import ancestors, is_within, join, split
from journal.records import Reads
from journal.storage.history import LAST, READ
from journal.tree.tree import Tree

_OWNER = 0o700
_EXAMPLES = 20


class Reversal:
    """`targets` holds what each path is to become. `prefix` is where the workspace lies in the chain's tree."""

    def __init__(
        self,
        steps: Steps,
        windows: Sequence[Window],
        prefix: str,
        paths: Sequence[str],
        now: Tree,
        read: git_folders.Read,
    ) -> None:
        self._steps, self._windows, self._prefix, self.now = steps, windows, prefix, now
        chosen = steps.selected(windows, paths or [prefix])
        first = list(islice(chosen, 1))
        self._first_record = first[0].record if first else 0
        self.courses = courses_of(chain(first, chosen))
        self.git = self._judge_git_folders(paths, read)
        self.targets: dict[str, Entry | None] = {}
        self.conflicts: dict[str, Conflict] = {}
        self.kept: list[str] = []

    def _judge_git_folders(self, paths: Sequence[str], read: git_folders.Read) -> list[GitFolder]:
        by_folder: dict[str, dict[str, Course]] = defaultdict(dict)
        top_is_one = git_folders.is_git_folder(self.now)
        for path, course in self.courses.items():
            folder = git_folders.git_folder_of(path, top_is_one=top_is_one)
            # A worktree's `.git` is a file like any other.
            if folder is not None and (path != folder or is_folder(course.before) or is_folder(course.after)):
                by_folder[folder][path] = course
        judged = []
        for folder, courses in by_folder.items():
            began = self._steps.history.tree_before(self._first_record)
            is_partial = bool(paths) and not is_within(folder, paths)
            judged.append(git_folders.judge(folder, courses, began, self.now, read, is_partial=is_partial))
            for path, course in courses.items():
                if judged[-1].left_because:
                    del self.courses[path]
                else:
                    course.turns = [(course.before, self.now.entry(path))]
        return judged

    def decide(self, on_conflict: OnConflict) -> None:
        force = on_conflict == "force"
        for path, course in sorted(self.courses.items()):
            held = self.now.entry(path)
            if held == course.before:
                continue
            if why := _cannot_restore(course.before):
                self._conflict(path, why)
                continue
            if held != course.after or len(course.turns) > 1:
                versions = (held, *(entry for turn in course.turns for entry in turn))
                why = "was changed by somebody else " + ("afterwards" if held != course.after else "in between")
                self._conflict(path, why, can_merge=all(entry and entry.type == "file" for entry in versions))
                if not force:
                    continue
            if course.before is None or self._clear_way_to(path, force=force):
                self.targets[path] = course.before
        for path in sorted(self.targets, reverse=True):
            if is_folder(self.now.entry(path)) and not is_folder(self.targets[path]):
                self._empty_out(path, force=force)

    def _conflict(self, path: str, why: str, *, can_merge: bool = False) -> None:
        self.conflicts[path] = Conflict(path, why, self.now.entry(path), self.courses[path].turns, can_merge)

    def _clear_way_to(self, path: str, *, force: bool) -> bool:
        for folder in ancestors(path):
            if (entry := self.targets.get(folder, self.now.entry(folder))) and not is_folder(entry):
                self._conflict(path, f"cannot come back, since '{split(folder)[1]}' above it is a {entry.type} now")
                if not force:
                    return False
            if not is_folder(entry):
                self.targets[folder] = Entry("folder", 0o755)
        return True

    def _empty_out(self, folder: str, *, force: bool) -> None:
        inside = (join(folder, name) for name in self.now.listing(folder))
        if all(path in self.targets and self.targets[path] is None for path in inside):
            return
        if self.targets[folder] is None:
            self.kept.append(folder)
        else:
            self._conflict(folder, "is a folder now that holds somebody else's work")
            if force:
                self.targets |= {path: None for path, _ in self.now.walk(folder)}
                return
        del self.targets[folder]

    def skip(self, unstored: Sequence[str]) -> None:
        """Never a part of a git folder, which goes back whole."""
        whole = [folder.path for folder in self.git if not folder.left_because]
        for path in unstored:
            if not is_within(path, whole):
                self._conflict(path, "cannot come back, since its earlier bytes are not stored")
                del self.targets[path]

    def merge(self, path: str, sha256: str, size: int) -> None:
        """The selection's change of mode goes too, unless somebody has set another since."""
        course, held = self.courses[path], self.now.entry(path)
        assert held and course.before and course.after
        mode = course.before.mode if held.mode == course.after.mode else held.mode
        self.targets[path] = Entry("file", mode, size, sha256)

    def operations(self) -> list[tuple[Operation, Entry | None]]:
        """Each with the version that it writes. Folders are opened up first, and get their modes last."""
        targets = {path: entry for path, entry in sorted(self.targets.items()) if entry != self.now.entry(path)}
        held = {path: self.now.entry(path) for place in targets for path in (*ancestors(place), place)}
        shut = {path: entry for path, entry in held.items() if entry and is_folder(entry) and ~entry.mode & _OWNER}
        planned: list[tuple[Operation, Entry | None]] = [
            (Chmod(p, e.mode | _OWNER), None) for p, e in sorted(shut.items())
        ]
        for path, entry in reversed(targets.items()):
            if held[path] and (entry is None or is_folder(entry) != is_folder(held[path])):
                planned.append((Remove(path), None))
        for path, entry in targets.items():
            if entry and not (is_folder(entry) and is_folder(held[path])):
                planned.append(_making(path, entry, held[path]))
        for path, entry in sorted((shut | targets).items(), reverse=True):
            if entry and is_folder(entry):
                planned.append((Chmod(path, entry.mode), None))
        return planned

    def reversed_records(self) -> tuple[tuple[int, int], ...]:
        spans: list[tuple[int, int]] = []
        for seq in sorted({seq for path in self.targets if path in self.courses for seq in self.courses[path].records}):
            spans[-1:] = [(spans[-1][0], seq)] if spans and spans[-1][1] == seq - 1 else [*spans[-1:], (seq, seq)]
        return tuple(spans)

    def dependents(self, changes_in: Callable[[str], int]) -> list[Dependent]:
        """The blast radius: who else, afterwards, read a version that would go or made another on top of it."""
        own, found = {window.interval for window in self._windows}, dict[str, Dependent]()

        def note(interval: str, how: str, path: str) -> None:
            if interval not in own and None not in own:
                if interval not in found:
                    other = self._steps.commitment(interval)
                    found[interval] = Dependent(other.whole_run[0], other.authority.name, changes=changes_in(interval))
                if len(paths := getattr(found[interval], how)) < _EXAMPLES and path not in paths:
                    paths.append(path)

        for path, course in self.courses.items():
            if path not in self.targets and path not in self.conflicts:
                continue
            versions = {after.sha256 for _, after in course.turns if after}
            for record in self._steps.history.naming(READ, path, course.records[0], LAST):
                if isinstance(record.event, Reads) and any(
                    p == path and sha in versions for p, sha in record.event.files
                ):
                    note(record.event.interval, "read", path)
            for step in self._steps.of_path(path, course.records[0]) if path in self.conflicts else ():
                if step.interval:
                    note(step.interval, "changed", path)
        return list(found.values())


def _cannot_restore(entry: Entry | None) -> str:
    if entry and entry.type in ("device", "opaque"):
        return f"was a {entry.type}, which the broker cannot make"
    return (
        "had a set-id bit, which the broker never sets"
        if entry and entry.type == "file" and entry.mode & 0o6000
        else ""
    )


def _making(path: str, entry: Entry, held: Entry | None) -> tuple[Operation, Entry | None]:
    if held and entry.type != "link" and replace(held, mode=entry.mode) == entry:
        return Chmod(path, entry.mode), None
    if entry.type == "file":
        return Write(path, entry.mode), entry
    if entry.type == "fifo" or entry.type == "socket":
        return Special(path, entry.type, entry.mode), None
    return Link(path, entry.target) if entry.type == "link" else Mkdir(path, entry.mode | _OWNER), None
