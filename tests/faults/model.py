"""The crash model: what a history of changes and syncs may leave on a disk. docs/faults.md states it in words."""

from collections import defaultdict
from random import Random
from typing import NamedTuple

SECTOR = 512


class Attributes(NamedTuple):
    inode: int
    volume: str
    mode: int
    modified_ns: int
    changed_ns: int
    target: str


class Data(NamedTuple):
    inode: int
    content: bytes


class Names(NamedTuple):
    """One atomic change: (folder, name) -> inode or None. It lands only after earlier ones that give what it needs."""

    volume: str
    slots: dict
    needs: frozenset = frozenset()
    gives: frozenset = frozenset()


class Sync(NamedTuple):
    """Of a file's data or a folder's names, given its inode, or of all in a volume, given its name."""

    what: int | str


class Image(NamedTuple):
    attributes: dict
    data: dict
    slots: dict

    def as_history(self, volumes):
        data = (Data(*item) for item in self.data.items())
        return [*self.attributes.values(), *data, Names("", self.slots), *map(Sync, ("", *volumes))]


def crash_points(history, start=0):
    """Every length of `history` that a crash can leave. What was reported before the next change counts as seen."""
    changes = (at for at in range(start, len(history)) if isinstance(history[at], Data | Names | Sync))
    return [*changes, len(history)]


def as_cached(history):
    """What a process that starts after a kill finds."""
    image = Image({}, {}, {})
    for event in history:
        if isinstance(event, Attributes):
            image.attributes[event.inode] = event
        elif isinstance(event, Data):
            image.data[event.inode] = event.content
        elif isinstance(event, Names):
            image.slots.update(event.slots)
    return image


def after_power_cut(history, random):
    """One of the images that the model allows."""
    # For each inode: the version that is on the disk for certain, then those that may be.
    attributes, data = defaultdict(list), defaultdict(lambda: [b""])
    names, unsynced = [], set()
    for event in history:
        if isinstance(event, Attributes):
            attributes[event.inode].append(event)
        elif isinstance(event, Data):
            data[event.inode].append(event.content)
        elif isinstance(event, Names):
            unsynced.add(len(names))
            names.append(event)
        elif isinstance(event, Sync):
            unsynced -= {number for number in unsynced if _covers(event, names[number])}
            del data[event.what][:-1]
            for inode, versions in attributes.items():
                if versions[0].volume == event.what:
                    del versions[:-1], data[inode][:-1]
    # A generator for each file: how many versions one has can depend on the clock, and must not affect the others.
    own = Random(random.random())
    image = Image({}, {}, _surviving_names(names, unsynced, own))
    for inode, versions in attributes.items():
        of_file = Random(own.random())
        image.data[inode], image.attributes[inode] = _surviving_data(data[inode], of_file), of_file.choice(versions)
    return image


def _covers(sync, names):
    return sync.what == names.volume or any(folder == sync.what for folder, _ in names.slots)


def _surviving_names(names, unsynced, random):
    horizon = random.choice([*sorted(unsynced), len(names)])
    share = random.choice((0.2, 0.6, 1))
    kept, needed = [], set()
    for number, change in reversed(list(enumerate(names))):
        if number not in unsynced or change.gives & needed or (number < horizon and random.random() < share):
            kept.append(change)
            needed |= change.needs
    return {slot: inode for change in reversed(kept) for slot, inode in change.slots.items()}


def _surviving_data(versions, random):
    if len(versions) == 1 or random.random() < 0.5:
        return random.choice(versions)
    sizes = [len(version) for version in versions]
    size = random.choice([*sizes, random.randint(min(sizes), max(sizes))])
    starts = range(0, size, SECTOR)
    sources = random.choices(versions, k=len(starts))
    sectors = (source[at : at + SECTOR].ljust(SECTOR, b"\0") for at, source in zip(starts, sources, strict=True))
    return b"".join(sectors)[:size]
