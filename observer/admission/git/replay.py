"""Redoing observed changes on a base commit.

Nobody else's change is redone. Each observed one says what it found, and where that is not what the base or the last
observed change left, somebody else was there. The path is then in doubt for good, and so is any that its file is
renamed to: what the agent wrote next may well hold their edit.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from journal.entries import Change, Entry, is_folder
from journal.paths import ancestors, is_gits_own
from observer.admission.git.forms import Forms, is_same, kind_of
from observer.admission.git.objects import Commit, Item
from observer.admission.places import Place

_UNTOUCHED = "no interval changed it"
_MEDDLED = "somebody else changed {} between two observed changes"


class _Version(NamedTuple):
    entry: Entry | None = None
    # The file of the base that it descends from.
    source: str | None = None
    doubt: str | None = None


class Replay:
    def __init__(self, base: Commit, forms: Forms, is_ignored: Callable[[str], bool]) -> None:
        self._base, self._forms, self._is_ignored = base, forms, is_ignored
        self._tree: Place[_Version] = Place("")
        # Paths of the base for which a record has said what was there.
        self._met: set[str] = set()
        self._doubts: dict[str, str] = {}

    def apply(self, change: Change) -> None:
        """All changes come before the first `fault`."""
        if change.to and is_folder(change.after):
            self._move_folder(change)
        elif change.to:
            moved, replaced = self._find(change.path, change.after), self._find(change.to, change.before)
            self._tree.at(change.path).held = _Version()
            source = moved.source or replaced.source
            self._tree.at(change.to).held = _Version(change.after, source, moved.doubt or replaced.doubt)
        elif not (is_folder(change.before) and is_folder(change.after)):
            # A removed folder keeps what is known below it, so a file that somebody else took out of it is missed.
            self._tree.at(change.path).held = self._find(change.path, change.before)._replace(entry=change.after)

    def _find(self, path: str, found: Entry | None) -> _Version:
        """Hold what a change found at `path` against what should be there."""
        place = self._tree.at(path)
        if place.held is None and place.origin is not None:
            version = self._meet(place.origin, found)
        else:
            version = place.held or _Version()
            if not version.doubt and not is_same(version.entry, found):
                version = version._replace(doubt=_MEDDLED.format(path))
        if version.doubt:
            self._doubts.setdefault(path, version.doubt)
        return version

    def _meet(self, origin: str, found: Entry | None) -> _Version:
        self._met.add(origin)
        item = self._base.at(origin)
        if mismatch := self._forms.mismatch(origin, item, found):
            self._doubts[origin] = f"the interval did not start from the base, which has {mismatch} at {origin}"
        return _Version(found, origin if item else None, self._doubts[origin] if mismatch else None)

    def _move_folder(self, change: Change) -> None:
        # A submodule travels unseen, like the files in a folder.
        carried = self._carried(self._tree.at(change.path))
        if not carried or carried.kind != "submodule":
            self._tree.at(change.path).held = self._find(change.path, change.after)
        self._find(change.to, change.before)
        for path, place in self._tree.move(change.path, change.to).walk(change.to):
            if place.held and kind_of(place.held.entry) and path != change.to:
                self._doubts.setdefault(path, _MEDDLED.format(path))
                self._met.discard(place.held.source or path)

    def _carried(self, place: Place[_Version]) -> Item | None:
        """What the base puts at a place that no record has shown."""
        return self._base.at(place.origin) if place.held is None and place.origin else None

    def fault(self, path: str, head: Commit) -> str | None:
        """Why the changes do not explain that `head` differs from the base at `path`, if so."""
        if is_gits_own(path):
            return "it lies in git's own folder"
        return self._doubts.get(path) or self._fault_in_new(path, head.at(path)) or self._fault_in_old(path, head)

    def _fault_in_new(self, path: str, new: Item | None) -> str | None:
        place = self._tree.at(path)
        if new and new.kind == "submodule" and new != self._carried(place):
            return "it is a submodule, and no record says which commit that is at"
        if place.held is None and place.origin == path:
            return _UNTOUCHED
        if place.held is None and place.origin:
            return None if new == self._carried(place) else f"its folder was renamed, but it is not {place.origin}"
        version = place.held or _Version()
        mismatch = self._forms.mismatch(path, new, version.entry)
        return version.doubt or (mismatch and f"it is not as the intervals left it: the commit has {mismatch}")

    def _fault_in_old(self, path: str, head: Commit) -> str | None:
        """The base's file must have been met by a record, or have gone along with its folder."""
        if self._base.at(path) is None:
            return None
        if path in self._met:
            now_at = None if head.at(path) else self._whereabouts[0].get(path)
        elif (now_at := self._carried_to(path)) is None:
            return "it was gone before an interval could remove it"
        # Leaving out the new name makes a removal of a rename, unless git itself leaves that name out.
        if now_at and not head.at(now_at) and not self._is_ignored(now_at):
            return f"it was moved to {now_at}, which the commit lacks"
        return None

    def _carried_to(self, path: str) -> str | None:
        places = self._whereabouts[1]
        folder = next((each for each in (path, *reversed([*ancestors(path)])) if each in places), "")
        now_at = places[folder] + path[len(folder) :]
        place = self._tree.at(now_at)
        return now_at if place.held is None and place.origin == path else None

    @cached_property
    def _whereabouts(self) -> tuple[dict[str, str], dict[str, str]]:
        """Where the base's files that records met are now, and where its places are."""
        files, places = {}, {}
        for path, place in self._tree.walk(""):
            if place.held and place.held.source and kind_of(place.held.entry):
                files[place.held.source] = path
            if place.origin is not None:
                places[place.origin] = path
        return files, places
