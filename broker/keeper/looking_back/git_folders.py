"""A git folder is undone whole or not at all: its refs, objects and index make sense only together."""

import re
from collections.abc import Callable, Iterator, Mapping

from broker import git_index
from broker.keeper.looking_back.steps import Course
from broker.protocol.review import Branch, GitFolder
from journal.entries import Entry
from journal.paths import below, join
from journal.tree.tree import Tree

_IN_GIT_FOLDER = re.compile(r"(?:\A|.*?/)\.git(?=/|\Z)", re.DOTALL)
_MAX_REF_BYTES = 1024

# The bytes of a version that is stored, or that stands at this path now.
Read = Callable[[str, Entry], bytes | None]


def git_folder_of(path: str, *, top_is_one: bool) -> str | None:
    """`top_is_one` for the workspace that a linked worktree's repository is."""
    if top_is_one:
        return ""
    match = _IN_GIT_FOLDER.match(path)
    return match[0] if match else None


def is_git_folder(tree: Tree) -> bool:
    return all(tree.entry(name) for name in ("HEAD", "objects", "refs"))


def judge(
    folder: str, courses: Mapping[str, Course], began: Tree, now: Tree, read: Read, *, is_partial: bool
) -> GitFolder:
    """`courses` are those in `folder`, and `began` is the tree before the selection."""
    branches = [
        Branch(
            name,
            _commit_in(path, course.before, read) or _packed_commit(folder, name, began, read),
            _commit_in(path, course.after, read) or _packed_commit(folder, name, now, read),
        )
        for path, course in sorted(courses.items())
        if (name := below(join(folder, "refs/heads"), path))
        and any(e and e.sha256 for e in (course.before, course.after))
    ]
    branches = [branch for branch in branches if branch.before != branch.after]
    if is_partial:
        return GitFolder(folder, "only some paths are undone", branches)
    other = next(_changed_by_others(folder, courses, began, now, read), None)
    return GitFolder(folder, f"somebody else has changed {other}" if other else "", branches)


def _commit_in(path: str, entry: Entry | None, read: Read) -> str | None:
    data = read(path, entry) if entry and entry.sha256 and entry.size <= _MAX_REF_BYTES else None
    return data.decode(errors="replace").strip() if data else None


def _packed_commit(folder: str, branch: str, tree: Tree, read: Read) -> str | None:
    entry = tree.entry(path := join(folder, "packed-refs"))
    lines = (read(path, entry) or b"" if entry else b"").decode(errors="replace").splitlines()
    return next((line.split()[0] for line in lines if line.endswith(f" refs/heads/{branch}")), None)


def _changed_by_others(folder: str, courses: Mapping[str, Course], began: Tree, now: Tree, read: Read) -> Iterator[str]:
    for path in dict.fromkeys((*courses, *began.differences(now, folder))):
        course, held = courses.get(path), now.entry(path)
        turns = course.turns if course else [(began.entry(path),) * 2]
        # What one version was left as, and what was next found in its place.
        joints = [(began.entry(path), turns[0][0])]
        joints += zip((after for _, after in turns), (*(before for before, _ in turns[1:]), held), strict=True)
        if any(left != found and not _stage_the_same(path, left, found, read) for left, found in joints):
            yield path


def _stage_the_same(path: str, one: Entry | None, other: Entry | None, read: Read) -> bool:
    """Editors and prompts refresh the index all the time, which takes nothing away from anybody."""
    if not git_index.is_index(f".git/{path}" if "/.git/" not in f"/{path}" else path) or not one or not other:
        return False
    staged = [data and git_index.staged_digest(data) for data in (read(path, one), read(path, other))]
    return bool(staged[0]) and staged[0] == staged[1]
