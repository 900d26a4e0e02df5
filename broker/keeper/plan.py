"""Deciding: operations become changes to the tree, or the request is denied. Nothing here does I/O."""

from msgspec.structs import replace

from broker.protocol.operations import ABSENT, Chmod, Link, Mkdir, Operation, Remove, Rename, Write
from broker.seam import ASIDE_PREFIX
from journal.entries import Change, Entry, is_folder
from journal.errors import Denied
from journal.intervals import Tally
from journal.paths import ancestors, below, can_hold_names, join, path_fault, split, text_fault
from journal.rules import Rules
from journal.storage.contents import Incoming
from journal.tree.tree import Tree

# A record must fit one frame and one line of a bundle.
MAX_CHANGES = 100_000
_MAX_PATH_CHARACTERS = 4 << 20
DEFAULT_FILE_MODE, DEFAULT_FOLDER_MODE = 0o644, 0o755


def paths_of(operation: Operation) -> tuple[str, ...]:
    return (operation.path, operation.to) if isinstance(operation, Rename) else (operation.path,)


class Plan:
    """`prefix` is where the request's workspace lies in the tree."""

    def __init__(self, tree: Tree, rules: Rules, tally: Tally, prefix: str) -> None:
        self.tree = tree
        self.changes: list[Change] = []
        self._rules = rules
        self._prefix = prefix
        self._changes_before = tally.changes
        self._written = tally.bytes_written
        self._characters = 0

    def add(self, operation: Operation, content: Incoming | None) -> None:
        # The authority comes first, so that a denial says nothing about what lies outside it.
        self._rules.check_operation(operation.op)
        path, *to = map(self._locate, paths_of(operation))
        match operation:
            case Write():
                assert content
                self._write(path, operation, content)
            case Remove():
                self._remove(path, operation)
            case Rename():
                self._rename(path, to[0], operation)
            case Mkdir():
                self._mkdir(path, operation.mode)
            case Link():
                self._link(path, operation.target)
            case Chmod():
                self._chmod(path, operation.mode)

    def _locate(self, path: str) -> str:
        located = join(self._prefix, path)
        if fault := path_fault(path) or (self._prefix and path_fault(located)):
            raise Denied("path", f"'{path[:200]}' is no path in the workspace: {fault}")
        if located.startswith(ASIDE_PREFIX):
            raise Denied("path", f"names that begin with '{ASIDE_PREFIX}' are the broker's own")
        self._rules.check_path(located)
        return located

    def _deny(self, reason: str, path: str, problem: str) -> Denied:
        return Denied(reason, f"'{below(self._prefix, path) or '.'}' {problem}")

    def _record(self, change: Change) -> None:
        self._rules.check_change(change, self._changes_before + len(self.changes), self._written)
        self._characters += len(change.path) + len(change.to)
        if len(self.changes) >= MAX_CHANGES or self._characters > _MAX_PATH_CHARACTERS:
            raise Denied("too-large", f"one request holds at most {MAX_CHANGES} changes and 4 MiB of paths: split it")
        for entry in (change.before, change.after):
            if entry and entry.type == "opaque":
                raise self._deny("unobserved", change.path, "cannot be read by the broker, so it cannot be stored")
        for path in change.paths if change.op != "chmod" else ():
            self._require_writable(split(path)[0])
        self.tree = self.tree.apply(change)
        self.changes.append(change)
        self._written += change.written

    def _require_writable(self, folder: str) -> None:
        entry = self.tree.entry(folder) if folder else None
        if entry and not entry.mode & 0o200:
            raise self._deny("permission", folder, "is a read-only folder")

    def _check_folders(self, path: str, *, create: bool) -> None:
        parent = split(path)[0]
        if not parent or is_folder(self.tree.entry(parent)):
            return
        for folder in ancestors(path):
            entry = self.tree.entry(folder)
            if entry is None and create:
                self._new_folder(folder, DEFAULT_FOLDER_MODE)
            elif entry and entry.type == "link":
                raise self._deny("link", folder, "is a link, and the broker follows none")
            elif entry and entry.type == "opaque":
                raise self._deny("unobserved", folder, "cannot be entered by the broker")
            elif entry and entry.type != "folder":
                raise self._deny("not-a-folder", folder, "is not a folder")

    def _existing(self, path: str) -> Entry:
        self._check_folders(path, create=False)
        entry = self.tree.entry(path)
        if entry is None:
            raise self._deny("missing", path, "does not exist")
        return entry

    def _replaceable(self, path: str) -> Entry | None:
        self._check_folders(path, create=True)
        entry = self.tree.entry(path)
        if is_folder(entry):
            raise self._deny("is-a-folder", path, "is a folder")
        return entry

    def _check_expected(self, path: str, entry: Entry | None, expected: str | None) -> None:
        actual = ABSENT if entry is None else entry.sha256 or f"a {entry.type}"
        if expected not in (None, actual):
            raise self._deny("expectation", path, f"was expected to be {expected}, but is {actual}")

    def _check_mode(self, path: str, mode: int, *, folder: bool) -> int:
        if mode & (0o4000 if folder else 0o7000):
            raise self._deny("mode", path, f"cannot get mode {mode:o}: the broker sets no set-id bits")
        needed = 0o500 if folder else 0o400
        if mode & needed != needed:
            raise self._deny("mode", path, f"cannot get mode {mode:o}: its owner must be able to read it")
        return mode

    def _write(self, path: str, operation: Write, content: Incoming) -> None:
        before = self._replaceable(path)
        self._check_expected(path, before, operation.expect)
        mode = operation.mode
        if mode is None:
            mode = before.mode & 0o777 if before and before.type == "file" else DEFAULT_FILE_MODE
        after = Entry("file", self._check_mode(path, mode, folder=False), content.size, content.sha256)
        self._record(Change("write", path, before, after))

    def _remove(self, path: str, operation: Remove) -> None:
        before = self._existing(path)
        self._check_expected(path, before, operation.expect)
        if not self.tree.is_empty(path):
            if not operation.recursive:
                raise self._deny("not-empty", path, "is a folder that is not empty; remove it recursively")
            for inner, entry in reversed(list(self.tree.walk(path))):
                self._record(Change("remove", inner, entry))
        self._record(Change("remove", path, before))

    def _rename(self, path: str, to: str, operation: Rename) -> None:
        moved = self._existing(path)
        if below(path, to) is not None:
            raise self._deny("path", path, "cannot be moved onto or into itself")
        before = self._replaceable(to)
        if before and (is_folder(moved) or not operation.replace):
            raise self._deny("exists", to, "exists already")
        if is_folder(moved):
            self._check_depth(to)
            self._require_writable(path)
            # Else a folder would carry its contents past a pattern, in either direction.
            for inner, _ in self.tree.walk(path) if self._rules.policy.deny else ():
                self._rules.check_path(inner)
                self._rules.check_path(to + inner[len(path) :])
        self._record(Change("rename", path, before, moved, to))

    def _check_depth(self, folder: str) -> None:
        if not can_hold_names(folder):
            raise Denied("path", f"'{folder[:200]}' lies too deep for a folder")

    def _new_folder(self, path: str, mode: int) -> None:
        self._check_depth(path)
        self._record(Change("mkdir", path, after=Entry("folder", self._check_mode(path, mode, folder=True))))

    def _mkdir(self, path: str, mode: int | None) -> None:
        self._check_folders(path, create=True)
        before = self.tree.entry(path)
        if before is None:
            self._new_folder(path, DEFAULT_FOLDER_MODE if mode is None else mode)
        elif not is_folder(before):
            raise self._deny("exists", path, "exists already and is not a folder")

    def _link(self, path: str, target: str) -> None:
        if fault := text_fault(target):
            raise Denied("path", f"'{target[:200]}' cannot be a link's target: {fault}")
        self._record(Change("link", path, self._replaceable(path), Entry("link", target=target)))

    def _chmod(self, path: str, mode: int) -> None:
        before = self._existing(path)
        if before.type not in ("file", "folder"):
            raise self._deny("mode", path, f"is of type {before.type}: only files and folders take a mode")
        if self._check_mode(path, mode, folder=is_folder(before)) != before.mode:
            self._record(Change("chmod", path, before, replace(before, mode=mode)))
