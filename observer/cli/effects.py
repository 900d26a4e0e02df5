"""What a run's records come to: the net changes, the transient ones, and what was refused."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from broker.protocol.replies import Row
from journal.canonical import SHORT_ID
from journal.paths import is_gits_own, join, split
from observer.cli.output import EXAMPLES, listed, plural

_GROUPS = ("added", "changed", "removed", "transient")

_Version = tuple[str, str | None, str | None]  # type, digest or target, mode


class _Thing(Struct):
    """A file or folder that the run has touched or passed through. `origin` is its path before the run, if any."""

    origin: str | None
    first: _Version | None = None
    last: _Version | None = None
    inside: "dict[str, _Thing]" = {}

    def child(self, name: str, version: _Version | None = None) -> "_Thing":
        if name not in self.inside:
            self.inside[name] = _Thing(None if self.origin is None else join(self.origin, name), version, version)
        return self.inside[name]


class Effects:
    def __init__(self, actor: str) -> None:
        self._actor = actor
        self._tops: dict[str, _Thing] = {}
        # What is gone, by the path that it had before the run or, if it had none, at its end.
        self._removed: dict[str, _Version] = {}
        self._transient: dict[str, None] = {}
        self._in_git = 0
        self._lost: dict[str, None] = {}
        self._delegates: dict[str, str] = {}
        self._denials: Counter[str] = Counter()
        self._connections: dict[str, Counter[str]] = {"allowed": Counter(), "refused": Counter()}

    def add(self, row: Row) -> None:
        if row.actor != self._actor:
            return
        if row.race and row.outcome == "accepted":
            self._lost[join(row.workspace or "", row.race.path)] = None
        if row.op == "connect":
            self._connections[row.outcome][row.detail or row.path] += 1
        elif row.op == "delegate" and row.outcome == "allowed":
            self._delegates[row.to or ""] = row.detail or ""
        elif row.outcome == "denied":
            self._denials[row.detail or ""] += 1
        elif row.outcome == "accepted" and row.op != "touch" and (row.type or row.was):
            if is_gits_own(join(row.workspace or "", row.to or row.path)):
                self._in_git += 1
            else:
                self._change(row)

    def _folder_of(self, row: Row, path: str) -> tuple[_Thing, str]:
        parent, name = split(path)
        folder = self._tops.setdefault(row.workspace or "", _Thing(row.workspace or ""))
        for step in parent.split("/") if parent else ():
            folder = folder.child(step)
        return folder, name

    def _change(self, row: Row) -> None:
        before = (row.was, row.replaced, row.was_mode) if row.was else None
        after = (row.type, row.sha256 or row.target, row.mode) if row.type else None
        folder, name = self._folder_of(row, row.to or row.path)
        if before and after and not row.to:
            thing = folder.child(name, before)
            thing.first, thing.last = thing.first or (before if thing.origin else None), after
            return
        if before:
            self._drop(row, row.to or row.path, before)
        if after and after[0] == "folder" and row.to:
            source, old_name = self._folder_of(row, row.path)
            folder.inside[name] = source.child(old_name, after)
            del source.inside[old_name]
        elif after:
            # The usual way to save a file is a rename, whose draft nobody wants to hear of.
            if row.to:
                self._drop(row, row.path, after, quietly=True)
            folder.inside[name] = _Thing(None, None, after)

    def _drop(self, row: Row, path: str, version: _Version, *, quietly: bool = False) -> None:
        folder, name = self._folder_of(row, path)
        thing = folder.child(name, version)
        del folder.inside[name]
        if thing.origin is not None:
            self._removed[thing.origin] = thing.first or version
        elif version[0] != "folder" and not quietly:
            self._transient[join(row.workspace or "", path)] = None

    def _standing(self) -> Iterator[tuple[str, _Thing, bool]]:
        """Each thing's path now, and whether it was itself moved there."""
        pending = sorted(self._tops.items(), reverse=True)
        while pending:
            path, folder = pending.pop()
            for name, thing in folder.inside.items():
                stayed = thing.origin is None or (
                    folder.origin is not None and thing.origin == join(folder.origin, name)
                )
                yield join(path, name), thing, not stayed
                pending.append((join(path, name), thing))

    def _groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {group: [] for group in (*_GROUPS, "moved", "folders")}
        removed, standing = dict(self._removed), set()
        for path, thing, was_moved in self._standing():
            standing.add(path)
            first, last = thing.first or (removed.pop(path, None) if thing.origin is None else None), thing.last
            groups["moved"] += [f"{thing.origin} -> {path}"] if was_moved else []
            if last and last[0] == "folder":
                groups["folders"] += [] if first == last else [f"{path} ({last[2]})" if first else f"+{path}"]
            elif last:
                groups["transient" if first == last else "changed" if first else "added"].append(path)
        for path, version in removed.items():
            groups["folders" if version[0] == "folder" else "removed"].append(
                f"-{path}" if version[0] == "folder" else path
            )
        groups["transient"] += [path for path in self._transient if path not in standing and path not in removed]
        return groups

    def report(self) -> tuple[str, Iterable[str]]:
        """A headline, and lines with examples."""
        groups = self._groups() | {"connected": list(self._connections["allowed"])}
        counts = [f"{len(groups[group]):,} {group}" for group in (*_GROUPS, "moved") if groups[group]]
        groups["delegates"] = [f"{name} ({interval[:SHORT_ID]})" for interval, name in self._delegates.items()]
        groups["overwrote"] = list(self._lost)
        counts += [plural(len(self._lost), "lost update")] if self._lost else []
        counts += [plural(len(self._delegates), "delegate")] if self._delegates else []
        counts += [f"{self._denials.total():,} denied"] if self._denials else []
        lines = [f"{title:<11}{listed(items)}" for title, items in groups.items() if items]
        if self._in_git:
            lines.append(f"{'git':<11}{plural(self._in_git, 'change')} in its own folder")
        for title, reasons in (("denied", self._denials), ("refused", self._connections["refused"])):
            lines += [f"{title:<11}{reason}" for reason in list(reasons)[:EXAMPLES]]
            if len(reasons) > EXAMPLES:
                lines.append(f"{title:<11}and {len(reasons) - EXAMPLES:,} more")
        return ", ".join(counts) or "no file changed", lines
