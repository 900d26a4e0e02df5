"""Whether some runs explain every difference between two commits."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from journal.entries import Change
from journal.errors import WrongCall
from journal.verify import Verified
from observer.admission.git.attributes import Attributes
from observer.admission.git.forms import Forms
from observer.admission.git.objects import Commit, Objects, open_objects
from observer.admission.git.replay import Replay
from observer.admission.history import History
from observer.admission.layout import Layout, placed


class GitRange(NamedTuple):
    # BASE..HEAD
    spec: str
    repository: str | os.PathLike[str] = "."
    # Where the workspace lies in the repository.
    subfolder: str = ""


class Explanation(msgspec.Struct, frozen=True):
    # BASE..HEAD as object ids.
    commits: str
    # How many differ.
    files: int
    unobserved: dict[str, str]

    @property
    def objection(self) -> str:
        actual = f"{len(self.unobserved):,} of {self.files:,} were not, such as {next(iter(self.unobserved))}"
        return f"git: expected all files that differ in {self.commits} to be observed, but {actual}"


def _resolve(objects: Objects, spec: str) -> tuple[Commit, Commit, str]:
    ends = spec.split("..")
    if len(ends) != 2 or not all(ends) or re.search(r"\.\.\.|[\0-\x1f]", spec):
        raise WrongCall(f"'{spec}' is not BASE..HEAD: name both commits, with two dots between them")
    base, head = map(objects.commit, ends)
    return base, head, f"{base.id}..{head.id}"


def commits_of(git: GitRange) -> str:
    with open_objects(os.fspath(git.repository)) as objects:
        return _resolve(objects, git.spec)[2]


def explain(git: GitRange, runs: Sequence[Verified], history: History, autocrlf: bool) -> tuple[Explanation, list[str]]:
    """With all the paths that differ."""
    layout = Layout(runs, git.subfolder)
    with ExitStack() as cleanup:
        objects = cleanup.enter_context(open_objects(os.fspath(git.repository)))
        base, head, commits = _resolve(objects, git.spec)
        # The base's attributes: whoever made the head could have chosen its own.
        attributes = Attributes(base, autocrlf, cleanup)
        replay = Replay(base, Forms(objects, attributes), attributes.ignores)
        for change in _observed(runs, history, layout):
            replay.apply(change)
        faults = {path: replay.fault(path, head) for path in sorted(base.differences(head))}
    return Explanation(commits, len(faults), {path: fault for path, fault in faults.items() if fault}), [*faults]


def _observed(runs: Sequence[Verified], history: History, layout: Layout) -> Iterator[Change]:
    """The runs' own changes to their first workspaces, as they happened, and by their paths in the repository."""
    found: list[tuple[int, int, Change]] = []
    # The log orders windows, and a chain orders the records of those that overlap on it.
    stretches: dict[str, tuple[int, int]] = {}
    for run in sorted(runs, key=lambda run: run.proof.commitment.index):
        start = run.commitment.chain
        rank, end = stretches.get(start.id, (0, 0))
        if start.length >= end:
            rank = run.proof.commitment.index
        stretches[start.id] = rank, max(end, run.seal.chain.length)
        folder = layout.folder_of(run.commitment) or ""
        for step in history.steps[run.commitment.interval]:
            if step.is_own:
                path, *to = (placed(folder, run.commitment, each) or folder for each in step.change.paths)
                found.append((rank, step.seq, replace(step.change, path=path, to="".join(to))))
    return (change for *_, change in sorted(found, key=lambda each: each[:2]))
