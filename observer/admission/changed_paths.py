"""A policy's `scope` and `forbidden`, held against what the records changed."""

from collections.abc import Iterator, Sequence
from posixpath import normpath

from journal.entries import Change, Entry, is_folder
from journal.paths import below, join
from journal.rules import Globs
from journal.verify import Verified
from observer.admission.constraints import covers, show
from observer.admission.documents import AdmissionPolicy
from observer.admission.history import History, Step
from observer.admission.places import Place

# A refusal names this many paths for each rule, and counts the rest.
MAX_NAMED = 20


def is_gits_own(path: str) -> bool:
    return ".git" in path.split("/")


def _can_match_below(pattern: str, folder: str) -> bool:
    if "/" not in pattern.rstrip("/"):
        return True
    parts, names = pattern.strip("/").split("/"), folder.split("/")
    for depth in range(1, min(len(parts), len(names)) + 1):
        if "**" in parts[depth - 1]:
            return True
        if not Globs(["/" + "/".join(parts[:depth])]).match("/".join(names[:depth])):
            return False
    return len(parts) > len(names)


class _Judge:
    """Of one interval's window. It keeps the first objection to each path."""

    def __init__(self, part: Verified, policy: AdmissionPolicy, is_first: bool) -> None:
        self._commitment, self._policy, self._is_first = part.commitment, policy, is_first
        workspace = part.commitment.authority.workspace
        self._where = "" if is_first else f" in {workspace}"
        # The git folder of a linked worktree is a workspace of its own.
        self._top = ".git" if not is_first and (is_gits_own(workspace) or workspace.endswith(".git")) else ""
        # `*.lock` is not meant for .git/index.lock: in there, only patterns that name .git count.
        self._patterns = {False: policy.forbidden, True: tuple(filter(is_gits_own, policy.forbidden))}
        self._globs = {in_git: Globs(patterns) for in_git, patterns in self._patterns.items()}
        self._tree: Place[Entry] = Place("")
        self.beyond_scope: dict[str, str] = {}
        self.forbidden: dict[str, str] = {}

    def _in_workspace(self, chain_path: str) -> str | None:
        path = below(self._commitment.prefix, chain_path)
        return join(self._top, path) if path else None

    def follow(self, step: Step) -> None:
        change = step.change
        for path in filter(None, map(self._in_workspace, change.paths)):
            self._check_scope(path, step)
            self._check_forbidden(path, step)
        if change.to:
            self._tree.move(change.path, change.to)
        if not is_folder(change.after) or not (change.to or is_folder(change.before)):
            # Not a folder, or a new one: nothing unseen lies below it.
            self._tree.put(change.destination, Place(None, change.after))
        elif change.to and self._policy.forbidden:
            self._check_carried(step)

    def _actual(self, path: str, step: Step) -> str:
        return f"record {step.seq} ({step.change.op} by {step.actor}) changed {path}{self._where}"

    def _check_scope(self, path: str, step: Step) -> None:
        scope = self._policy.scope
        if scope is None or is_gits_own(path):
            return
        if self._is_first:
            is_within = covers(scope, [path]) or _makes_way(step.change, path, scope)
        else:
            is_within = self._policy.authority.share is not None
        if not is_within:
            self.beyond_scope.setdefault(path, f"no change beyond {show(scope)}, but {self._actual(path, step)}")

    def _check_forbidden(self, path: str, step: Step) -> None:
        if pattern := self._globs[is_gits_own(path)].match(path):
            self.forbidden.setdefault(path, f"no change to {pattern}, but {self._actual(path, step)}")

    def _check_carried(self, step: Step) -> None:
        """A folder's rename is one record, and the bundle shows only those of its contents that other records do."""
        for inside, place in self._tree.at(step.change.to).walk(""):
            for path in filter(None, (self._in_workspace(join(end, inside)) for end in step.change.paths)):
                if place.origin is not None:
                    self._check_unseen(path, step)
                if place.origin is not None or place.held:
                    self._check_forbidden(path, step)

    def _check_unseen(self, folder: str, step: Step) -> None:
        granted = self._commitment.authority.policy
        # The broker has held the real contents against these.
        enforced = (*granted.hide, *(() if granted.allow else granted.deny)) if step.is_own else ()
        for pattern in self._patterns[is_gits_own(folder)]:
            if pattern not in enforced and _can_match_below(pattern, folder):
                self.forbidden.setdefault(
                    folder,
                    f"no change to {pattern}, but {self._actual(folder, step)}, a folder whose contents the bundle "
                    f"does not show. A run with --deny '{pattern}' can rename folders",
                )


def _makes_way(change: Change, path: str, scope: Sequence[str]) -> bool:
    return change.op == "mkdir" and not change.before and any(below(path, normpath(folder)) for folder in scope)


def path_objections(verified: Verified, history: History, policy: AdmissionPolicy) -> Iterator[str]:
    if policy.scope is None and not policy.forbidden:
        return
    for part in verified.parts:
        judge = _Judge(part, policy, part is verified)
        for step in history.steps[part.commitment.interval]:
            judge.follow(step)
        for rule, found in (("scope", judge.beyond_scope), ("forbidden", judge.forbidden)):
            yield from (f"{rule}: expected {objection}" for objection in list(found.values())[:MAX_NAMED])
            if len(found) > MAX_NAMED:
                yield f"{rule}: and {len(found) - MAX_NAMED:,} more"
