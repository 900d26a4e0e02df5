"""A policy's `scope` and `forbidden`, held against what the records changed and what differs between commits."""

from collections.abc import Iterable, Iterator, Sequence
from posixpath import normpath

from journal.constraints import covers, show
from journal.entries import Change, Entry, is_folder
from journal.paths import below, is_gits_own, join
from journal.rules import Globs, is_anchored
from journal.verify import Verified
from observer.admission.documents import AdmissionPolicy
from observer.admission.history import History, Step
from observer.admission.layout import Layout, placed
from observer.admission.places import Place

# A refusal names this many paths for each rule, and counts the rest.
MAX_NAMED = 20


def _can_match_below(pattern: str, folder: str) -> bool:
    if not is_anchored(pattern):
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

    def __init__(self, part: Verified, policy: AdmissionPolicy, folder: str | None) -> None:
        """`folder` is where the workspace lies, or None if it is one apart."""
        self._commitment, self._policy, self._folder = part.commitment, policy, folder
        workspace = part.commitment.authority.workspace
        self._where = f" in {workspace}" if folder is None else ""
        # The git folder of a linked worktree is a workspace of its own.
        is_git_folder = is_gits_own(workspace) or workspace.endswith(".git")
        self._top = folder if folder is not None else ".git" if is_git_folder else ""
        # `*.lock` is not meant for .git/index.lock: in there, only patterns that name .git count.
        self._patterns = {False: policy.forbidden, True: tuple(filter(is_gits_own, policy.forbidden))}
        self._globs = {in_git: Globs(patterns) for in_git, patterns in self._patterns.items()}
        self._tree: Place[Entry] = Place("")
        self.beyond_scope: dict[str, str] = {}
        self.forbidden: dict[str, str] = {}

    def _in_workspace(self, chain_path: str) -> str | None:
        return placed(self._top, self._commitment, chain_path)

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
        if self._folder is not None:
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
        if self._folder:
            # It anchored them at its own workspace, and the policy's start further up.
            enforced = tuple(pattern for pattern in enforced if not is_anchored(pattern))
        for pattern in self._patterns[is_gits_own(folder)]:
            if pattern not in enforced and _can_match_below(pattern, folder):
                self.forbidden.setdefault(
                    folder,
                    f"no change to {pattern}, but {self._actual(folder, step)}, a folder whose contents the bundle "
                    f"does not show. A run with --deny '{pattern}' can rename folders",
                )


def _makes_way(change: Change, path: str, scope: Sequence[str]) -> bool:
    return change.op == "mkdir" and not change.before and any(below(path, normpath(folder)) for folder in scope)


def _named(rule: str, objections: Sequence[str]) -> Iterator[str]:
    yield from (f"{rule}: expected {objection}" for objection in objections[:MAX_NAMED])
    if len(objections) > MAX_NAMED:
        yield f"{rule}: and {len(objections) - MAX_NAMED:,} more"


def path_objections(verified: Verified, history: History, policy: AdmissionPolicy, layout: Layout) -> Iterator[str]:
    if policy.scope is None and not policy.forbidden:
        return
    for part in verified.parts:
        judge = _Judge(part, policy, layout.folder_of(part.commitment))
        for step in history.steps[part.commitment.interval]:
            judge.follow(step)
        yield from _named("scope", [*judge.beyond_scope.values()])
        yield from _named("forbidden", [*judge.forbidden.values()])


def difference_objections(paths: Iterable[str], policy: AdmissionPolicy) -> Iterator[str]:
    """Of the paths that differ between two commits, whatever the records say of them."""
    globs, beyond_scope, forbidden = Globs(policy.forbidden), [], []
    for path in paths:
        if policy.scope is not None and not covers(policy.scope, [path]):
            beyond_scope.append(f"no change beyond {show(policy.scope)}, but the commits differ at {path}")
        if pattern := globs.match(path):
            forbidden.append(f"no change to {pattern}, but the commits differ at {path}")
    yield from _named("scope", beyond_scope)
    yield from _named("forbidden", forbidden)
