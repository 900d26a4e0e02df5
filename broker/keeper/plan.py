"""Deciding: operations become changes to the tree, or the request is denied."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from broker import git_guard
from broker.keeper.races import expected_by
from broker.placing import locate, permit_mode
from broker.protocol.operations import (
    ABSENT,
    Chmod,
    Link,
    Mkdir,
    Operation,
    Remove,
    Rename,
    Special,
    Touch,
    Write,
    paths_of,
)
from journal.entries import Change, Entry, is_folder
from journal.errors import Denied
from journal.intervals import Commitment
from journal.mandates import Standing
from journal.paths import ancestors, below, can_hold_names, split, text_fault
from journal.rules import Rules
from journal.storage.contents import Incoming
from journal.tree.tree import Tree

# A record must fit one frame and one line of a bundle.
MAX_CHANGES = 100_000
_MAX_PATH_CHARACTERS = 4 << 20
DEFAULT_FILE_MODE, DEFAULT_FOLDER_MODE = 0o644, 0o755


# Gives the bytes of a version that is at a path, or will be after some changes.
Read = Callable[[str, Entry, Sequence[Change]], bytes]


class Plan:
    def __init__(self, tree: Tree, rules: Rules, standing: Standing, commitment: Commitment, read: Read) -> None:
        self._workspace = commitment.authority.workspace
        self._commitment, self._read = commitment, read
        self._obeys_modes = commitment.broker_uid != 0
        self.tree = tree
        self.changes: list[Change] = []
        self._rules = rules
        self._prefix = commitment.prefix
        self._changes_before = standing.changes
        self._written = standing.bytes_written
        self._characters = 0

    def add(self, operation: Operation, content: Incoming | None) -> None:
        # The authority comes first, so that a denial says nothing about what lies outside it.
        self._rules.check_operation(operation.op)
        path, *to = (locate(self._rules, self._prefix, path) for path in paths_of(operation))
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
            case Touch():
                entry = self._existing(path)
                self._record(Change("touch", path, entry, entry, mtime=operation.mtime))
            case Special():
                special = Entry(operation.type, permit_mode(self._commitment, path, operation.mode, folder=False))
                self._record(Change("special", path, self._replaceable(path), special))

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
        if change.op != "touch" and self._rules.policy.guard_git:
            if change.to:
                self._guard(change.path, change.after, None, change.path)
            self._guard(change.destination, change.before, change.after, change.path)
        changes_a_folder = change.op not in ("chmod", "touch") and change.patched is None
        for path in change.paths if changes_a_folder and self._obeys_modes else ():
            self._require_writable(split(path)[0])
        self.tree = self.tree.apply(change)
        self.changes.append(change)
        self._written += change.written

    def _guard(self, path: str, before: Entry | None, after: Entry | None, source: str) -> None:
        """`after` is new, or lies at `source` for now."""
        local = below(self._prefix, path) or ""
        is_link = after is not None and after.type == "link"
        may_matter = self._rules.policy.guard_git and (is_link or git_guard.role_of(f"{self._workspace}/{local}"))
        if may_matter and not self._rules.lifted.match(local):
            git_guard.check_change(
                self._workspace,
                local,
                before,
                after,
                lambda entry: self._read(path if entry is before else source, entry, self.changes),
            )

    def _require_writable(self, folder: str) -> None:
        entry = self.tree.entry(folder) if folder else None
        if entry and not entry.mode & 0o200 and self._obeys_modes:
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

    def _check_expected(self, path: str, entry: Entry | None, operation: Write | Remove | Rename) -> None:
        if not operation.expect or (operation.may_race and self._rules.policy.races == "record"):
            return
        actual = ABSENT if entry is None else entry.sha256 or f"a {entry.type}"
        if expected_by(operation, self._commitment) not in (None, actual):
            raise self._deny("expectation", path, f"was expected to be {operation.expect}, but is {actual}")

    def _write(self, path: str, operation: Write, content: Incoming) -> None:
        before = self._replaceable(path)
        self._check_expected(path, before, operation)
        mode = operation.mode
        if mode is None:
            mode = before.mode & 0o777 if before and before.type == "file" else DEFAULT_FILE_MODE
        after = Entry("file", permit_mode(self._commitment, path, mode, folder=False), content.size, content.sha256)
        patched = content.delta.written if content.delta else None
        self._record(Change("write", path, before, after, mtime=operation.mtime, patched=patched))

    def _remove(self, path: str, operation: Remove) -> None:
        before = self._existing(path)
        self._check_expected(path, before, operation)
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
        self._check_expected(to, before, operation)
        if before and (is_folder(moved) or not operation.replace):
            raise self._deny("exists", to, "exists already")
        if is_folder(moved):
            self._check_depth(to)
            if split(path)[0] != split(to)[0]:
                self._require_writable(path)
            self._check_carried(path, to)
        self._record(Change("rename", path, before, moved, to))

    def _check_carried(self, path: str, to: str) -> None:
        """Else a folder would carry its contents past a pattern, in either direction."""
        rules, policy = self._rules, self._rules.policy
        local = below(self._prefix, path) or ""
        if policy.guard_git and split(path)[1] == ".git" and not rules.lifted.match(local):
            raise git_guard.denial(local, "cannot be moved, since its hooks would be unguarded meanwhile")
        for old, entry in (
            self.tree.walk(path) if policy.deny or policy.hide or policy.protect or policy.guard_git else ()
        ):
            new = to + old[len(path) :]
            for place, before, after in ((old, entry, None), (new, None, entry)):
                try:
                    rules.check_path(place)
                except Denied as denial:
                    if denial.reason == "hidden":
                        raise self._deny("hidden", path, "holds hidden paths, or would hide some") from None
                    raise
                rules.check_protected(place, before, after)
                # A repository that moves as a whole stays as it was, but a `.git` file then points elsewhere.
                if "/.git/" not in old[len(path) :] or old.endswith("/.git"):
                    self._guard(place, before, after, old)

    def _check_depth(self, folder: str) -> None:
        if not can_hold_names(folder):
            raise Denied("path", f"'{folder[:200]}' lies too deep for a folder")

    def _new_folder(self, path: str, mode: int) -> None:
        self._check_depth(path)
        # As the kernel does, so that a shared folder's group is handed down.
        parent = self.tree.entry(split(path)[0])
        mode |= parent.mode & 0o2000 if parent else 0
        self._record(
            Change("mkdir", path, after=Entry("folder", permit_mode(self._commitment, path, mode, folder=True)))
        )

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
        if before.type in ("link", "device"):
            raise self._deny("mode", path, f"is a {before.type}, whose mode cannot be changed")
        if permit_mode(self._commitment, path, mode, folder=is_folder(before)) != before.mode:
            self._record(Change("chmod", path, before, replace(before, mode=mode)))
