"""Intervals and their notes, summed up by label. What nobody reported is missing, which is not zero."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from broker.protocol.notes import Note
from broker.protocol.replies import Summary
from journal import clock

Key = tuple[str | None, ...]

_UNITS = ("tokens", "seconds", "cost")
_STEPS = ("proposal", "verification", "rejection", "repair")
_SEARCHES = ("space", "hypotheses")


class Figure(Struct, frozen=True):
    value: float | None
    source: Literal["observed", "self-reported"]


class Group(Struct, frozen=True):
    """`shared` of its intervals belong to other groups too, and what was observed of them counts in each."""

    labels: dict[str, str | None]
    shared: int
    figures: dict[str, Figure]


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


class _Sums:
    """Of one group. A sum exists once something was added to it."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.kinds = Counter[str]()
        self.shared = 0

    def add(self, name: str, amount: float | None) -> None:
        if amount is not None:
            self.sums[name] = self.sums.get(name, 0) + amount

    def observe(self, summary: Summary) -> None:
        self.add("intervals", 1)
        for part in (summary, *summary.shared):
            self.add("requests", part.counts.attempted)
            self.add("denied", part.counts.denied)
        if summary.sealed:
            self.add("elapsed", (clock.nanoseconds(summary.sealed) - clock.nanoseconds(summary.opened)) / 1e9)

    def hear(self, note: Note) -> None:
        self.kinds[note.kind] += 1
        for unit in _UNITS:
            self.add(unit, getattr(note, unit))
            if note.kind == "verification":
                self.add(f"verification_{unit}", getattr(note, unit))

    def figures(self) -> dict[str, Figure]:
        total = self.sums.get
        # An agent that names none of these steps, as through a hook, has not said that it made no repair.
        steps = {kind: self.kinds[kind] if any(self.kinds[each] for each in _STEPS) else None for kind in _STEPS}
        observed = {
            **{name: total(name) for name in ("intervals", "requests", "denied")},
            "denial_rate": _ratio(total("denied"), total("requests")),
            "elapsed_seconds": total("elapsed"),
        }
        reported = {
            "tool_calls": self.kinds["tool-call"] or None,
            **{f"{kind}s": count for kind, count in steps.items()},
            "rejection_rate": _ratio(steps["rejection"], steps["proposal"]),
            **{name: total(name) for name in ("budget", *_UNITS)},
            **{
                f"verification_share_of_{unit}": _ratio(
                    0 if steps["verification"] == 0 else total(f"verification_{unit}"), total(unit)
                )
                for unit in _UNITS
            },
            **{f"{name}_narrowed": _ratio(total(name), total(f"{name}_searches")) for name in _SEARCHES},
        }
        return {name: Figure(value, "observed") for name, value in observed.items()} | {
            name: Figure(value, "self-reported") for name, value in reported.items()
        }


def _carried(label: str, notes: Sequence[Note]) -> Iterator[str | None]:
    """A label holds until a later note changes it. The first also holds for the notes before it."""
    value = next(filter(None, (getattr(note, label) for note in notes)), None)
    for note in notes:
        value = getattr(note, label) or value
        yield value


def _narrowings(name: str, notes: Sequence[Note], keys: Sequence[Key]) -> dict[tuple[Key, str | None], float]:
    """For each group and task of one run, by its last count. Without an initial count, the task's first one serves."""
    initial: dict[str | None, float] = {}
    narrowed = {}
    for note, key, task in zip(notes, keys, _carried("task", notes), strict=True):
        if candidates := getattr(note, name):
            if start := candidates.initial or initial.get(task):
                narrowed[key, task] = 1 - candidates.remaining / start
            initial[task] = start or candidates.remaining
    return narrowed


class Statistics:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._groups: dict[Key, _Sums] = defaultdict(_Sums)

    def add(self, summary: Summary, notes: Sequence[Note]) -> None:
        keys: list[Key] = list(zip(*(_carried(label, notes) for label in self._labels), strict=True))
        distinct = set(keys) or {(None,) * len(self._labels)}
        for key in distinct:
            self._groups[key].observe(summary)
            self._groups[key].shared += len(distinct) > 1
        budgets = {}
        for note, key, task in zip(notes, keys, _carried("task", notes), strict=True):
            self._groups[key].hear(note)
            if note.budget is not None:
                budgets[key, task] = note.budget
        for (key, _), budget in budgets.items():
            self._groups[key].add("budget", budget)
        for name in _SEARCHES:
            for (key, _), narrowed in _narrowings(name, notes, keys).items():
                self._groups[key].add(name, narrowed)
                self._groups[key].add(f"{name}_searches", 1)

    def groups(self) -> list[Group]:
        ordered = sorted(self._groups.items(), key=lambda item: [(not value, value or "") for value in item[0]])
        return [Group(dict(zip(self._labels, key, strict=True)), sums.shared, sums.figures()) for key, sums in ordered]
