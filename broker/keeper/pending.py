"""How the real tree differs from the recorded one while a commit's changes wait to be applied."""

from collections.abc import Iterable

from journal.entries import Change, is_folder
from journal.paths import ancestors


class Pending:
    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.changes: list[Change] = []
        self._folders: set[str] = set()
        self._renames_to: dict[str, list[int]] = {}
        for change in changes:
            self.add(change)

    def add(self, change: Change) -> None:
        if is_folder(change.after) and change.op != "touch":
            self._folders.add(change.destination)
        if change.op == "rename":
            self._renames_to.setdefault(change.to, []).append(len(self.changes))
        self.changes.append(change)

    def near(self, path: str) -> str:
        """The deepest folder above `path` that the real tree holds as it is recorded."""
        near = ""
        for folder in ancestors(path):
            if folder in self._folders:
                break
            near = folder
        return near

    def origin(self, path: str) -> str:
        """Where the real tree still holds what is recorded at `path`."""
        limit = len(self.changes)
        while self._renames_to:
            numbers = [n for place in (path, *ancestors(path)) for n in self._renames_to.get(place, ()) if n < limit]
            if not numbers:
                break
            limit = max(numbers)
            rename = self.changes[limit]
            path = rename.path + path[len(rename.to) :]
        return path
