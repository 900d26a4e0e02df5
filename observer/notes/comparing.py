"""Claims beside observations, with the meaning that an Observed Effect statement gives to `dualValues`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from broker.git_guard import role_of
from broker.protocol.notes import Claim, Note
from broker.protocol.review import Step
from journal.entries import Entry, is_folder
from journal.paths import ancestors, below, is_gits_own, is_within

WRITTEN, REMOVED, UNCHANGED = "written", "removed", "unchanged"

Flag = Literal["claimed-not-observed", "observed-not-claimed", "other-digest"]


class DualValue(Struct, frozen=True, rename="camel", omit_defaults=True):
    """An empty value is silence. `path` is absolute outside the first workspace."""

    fact: str
    observed_value: str
    reported_value: str
    agreement: Literal["agree", "disagree", "one-sided"]
    path: str
    flag: Flag | None = None


@dataclass
class _Course:
    """What a run made of one path."""

    first: Entry | None
    last: Entry | None = None
    is_changed: bool = False
    was_removed: bool = False
    # Its latest version, and all of them. What is no file has no digest, and is just WRITTEN.
    latest: str = ""
    versions: set[str] = field(default_factory=set)

    def add(self, step: Step) -> None:
        self.last = step.after
        self.is_changed |= step.before != step.after
        if step.after:
            self.latest = step.after.sha256 or WRITTEN
            self.versions.add(self.latest)
        else:
            self.was_removed = True

    @property
    def state(self) -> str:
        return REMOVED if self.first and not self.last else self.latest


class Comparison:
    """`steps` are the run's own. Their scopes number `workspaces`. Nothing below `unwatched` is observed."""

    def __init__(self, workspaces: Sequence[str], unwatched: Sequence[str], steps: Iterable[Step]) -> None:
        self._workspaces, self._unwatched = workspaces, unwatched
        self._courses: dict[str, _Course] = {}
        for step in steps:
            self._courses.setdefault(f"{workspaces[step.scope]}/{step.path}", _Course(step.before)).add(step)
        self._parents = {folder for path in self._courses for folder in ancestors(path)}

    def against(self, notes: Sequence[Note]) -> list[DualValue]:
        """The last complete claim speaks for the whole run, and only later claims add to it."""
        start = max((number for number, note in enumerate(notes) if note.complete), default=0)
        standing = {claim.path: (claim, note.complete) for note in notes[start:] for claim in note.files}
        claims = dict.fromkeys(claim for note in notes for claim in note.files)
        claimed = [self._check(claim, is_final=standing.get(claim.path) == (claim, True)) for claim in claims]
        reported = UNCHANGED if notes[start].complete else ""
        unclaimed = [self._dual(path, self._courses[path].state, reported) for path in self._unclaimed(set(standing))]
        return sorted(dict.fromkeys(claimed + unclaimed), key=lambda dual: dual.path)

    def _check(self, claim: Claim, *, is_final: bool) -> DualValue:
        reported, course = REMOVED if claim.removed else claim.sha256 or WRITTEN, self._courses.get(claim.path)
        if course is None and claim.path in self._parents:
            observed = WRITTEN
        elif course is None:
            observed = UNCHANGED if self._is_watched(claim.path) else ""
        elif claim.removed:
            observed = REMOVED if course.was_removed else course.state
        elif not course.versions:
            observed = REMOVED
        elif claim.sha256:
            # A single call's claim was true at its time if any version bears it out.
            observed = claim.sha256 if claim.sha256 in course.versions and not is_final else course.latest
        else:
            observed = WRITTEN
        return self._dual(claim.path, observed, reported)

    def _is_watched(self, path: str) -> bool:
        return is_within(path, self._workspaces) and not is_within(path, self._unwatched)

    def _unclaimed(self, claimed: set[str]) -> Iterator[str]:
        lasting, passing = list[str](), list[str]()
        for path, course in self._courses.items():
            is_bookkeeping = is_gits_own(path) and role_of(path) != "hook"
            # A folder is made or removed for the sake of what is in it.
            is_implied = path in self._parents and all(is_folder(end) or not end for end in (course.first, course.last))
            if (
                course.is_changed
                and not is_bookkeeping
                and not is_implied
                and claimed.isdisjoint((path, *ancestors(path)))
            ):
                (lasting if course.first or course.last else passing).append(path)
        # Files that came and went belong to some edit. Where there is none, they are what was written.
        yield from lasting if lasting or claimed else passing

    def _dual(self, path: str, observed: str, reported: str) -> DualValue:
        path = below(self._workspaces[0], path) or path
        if observed == reported or not observed or not reported:
            return DualValue(f"file.{path}", observed, reported, "agree" if observed == reported else "one-sided", path)
        flag: Flag = "other-digest"
        if reported == UNCHANGED:
            flag = "observed-not-claimed"
        elif {observed, reported} & {WRITTEN, REMOVED, UNCHANGED}:
            flag = "claimed-not-observed"
        return DualValue(f"file.{path}", observed, reported, "disagree", path, flag)
