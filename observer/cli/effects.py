"""What a run's records come to: the net changes, the transient ones, and what was refused."""

from collections import Counter
from collections.abc import Iterable, Iterator

from broker.protocol.replies import Row
from journal.paths import below, join
from observer.cli.output import plural

_EXAMPLES = 5
_Version = tuple[str | None, str | None]  # type, and digest or target


def _listed(items: Iterable[str]) -> str:
    names = list(items)
    return ", ".join(names[:_EXAMPLES]) + (f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else "")


class Effects:
    def __init__(self, actor: str) -> None:
        self._actor = actor
        # Each file's first and last version, and whether anything else than its bytes has changed.
        self._files: dict[str, tuple[_Version, _Version, bool]] = {}
        self._moved: list[str] = []
        self._folders: Counter[str] = Counter()
        self._in_git = 0
        self._denials: Counter[str] = Counter()
        self._connections: dict[str, Counter[str]] = {"allowed": Counter(), "refused": Counter()}

    def add(self, row: Row) -> None:
        if row.actor != self._actor:
            return
        path, to = (join(row.workspace or "", place) for place in (row.path, row.to or row.path))
        if row.op == "connect":
            self._connections[row.outcome][row.detail or row.path] += 1
        elif row.outcome == "denied":
            self._denials[row.detail or ""] += 1
        elif row.outcome != "accepted" or row.op == "touch" or not (row.type or row.was):
            return
        elif ".git" in to.split("/"):
            self._in_git += 1
        elif row.op == "rename" and row.type == "folder":
            self._moved.append(f"{path} -> {to}")
            self._files = {
                (join(to, inner) if (inner := below(path, old)) else old): it for old, it in self._files.items()
            }
        elif "folder" in (row.type, row.was):
            self._folders[path] += {"mkdir": 1, "remove": -1}.get(row.op, 0)
        else:
            new = row.type, row.sha256 or row.target
            if row.op == "rename":
                self._set(path, new, (None, None))
            self._set(to, (row.was, row.replaced), new, row.op == "chmod")

    def _set(self, path: str, before: _Version, after: _Version, other: bool = False) -> None:
        first, _, was_other = self._files.get(path, (before, before, False))
        self._files[path] = first, after, other or was_other

    def _groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {"added": [], "changed": [], "removed": [], "transient": []}
        for path, (first, last, other) in self._files.items():
            same = first == last and not (other and last[0])
            groups["transient" if same else "added" if not first[0] else "changed" if last[0] else "removed"].append(
                path
            )
        return groups

    def headline(self) -> str:
        counts = [f"{len(paths):,} {group}" for group, paths in self._groups().items() if paths]
        counts += [f"{self._denials.total():,} denied"] if self._denials else []
        return ", ".join(counts) or "no file changed"

    def lines(self) -> Iterator[str]:
        folders = [f"{'+' if count > 0 else '-'}{path}" for path, count in self._folders.items() if count]
        lists = {
            **self._groups(),
            "moved": self._moved,
            "folders": folders,
            "connected": list(self._connections["allowed"]),
        }
        yield from (f"{title:<11}{_listed(items)}" for title, items in lists.items() if items)
        if self._in_git:
            yield f"{'git':<11}{plural(self._in_git, 'change')} in its own folder"
        for title, reasons in (("denied", self._denials), ("refused", self._connections["refused"])):
            yield from (f"{title:<11}{reason}" for reason in list(reasons)[:_EXAMPLES])
            if len(reasons) > _EXAMPLES:
                yield f"{title:<11}and {len(reasons) - _EXAMPLES:,} more"
