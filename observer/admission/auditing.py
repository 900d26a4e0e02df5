"""Going through a published log for the intervals that were never shown."""

from collections.abc import Collection

import msgspec

from journal.canonical import decode
from journal.errors import BadEvidence, WrongCall
from journal.log import merkle
from journal.log.heads import Head, Leaf, Trust
from observer.admission.published import PublishedLog


class Audit(msgspec.Struct):
    size: int
    intervals: int
    never_sealed: list[str]
    never_shown: list[str]


def audit(source: str, trust: Trust, shown: Collection[str], heads: Collection[Head] = (), since: int = 0) -> Audit:
    """Hash every leaf again. Raises `BadEvidence` unless they give the signed root, the pinned one and `heads`."""
    log, known = PublishedLog(source, trust), {(head.size, head.root) for head in (trust.head, *heads)}
    if log.head.size < max(known)[0]:
        sizes = f"{log.head.size} leaves, and a head that you hold has {max(known)[0]}"
        raise BadEvidence(f"the published log has {sizes}: it was cut, or this copy is out of date")
    if since > log.head.size:
        raise WrongCall(f"--since {since} lies beyond the published log, which has {log.head.size} leaves")
    peaks, roots = list[bytes](), dict.fromkeys((size for size, _ in known), merkle.EMPTY_ROOT)
    committed: dict[str, int] = {}
    sealed: set[str] = set()
    faults = []
    for number, entry in enumerate(log.entries()):
        merkle.push(peaks, number, merkle.leaf_hash(entry))
        if number + 1 in roots:
            roots[number + 1] = merkle.root_of(peaks)
        leaf = decode(entry, Leaf, f"leaf {number}")
        if leaf.type == "commitment" and leaf.interval not in committed:
            committed[leaf.interval] = number
        elif leaf.type == "seal" and leaf.interval in committed and leaf.interval not in sealed:
            sealed.add(leaf.interval)
        elif leaf.type != "handover":
            faults.append(
                f"leaf {number} repeats the {leaf.type} of interval {leaf.interval}, or comes before its commitment"
            )
    if merkle.root_of(peaks) != log.head.root:
        raise BadEvidence("the published leaves are not the signed ones: some were removed, altered or reordered")
    for size, root in sorted(known):
        if roots[size].hex() != root:
            raise BadEvidence(f"the log has forked: its first {size} leaves are not those of the head that you hold")
    if faults:
        raise BadEvidence(faults[0])
    asked = [interval for interval, number in committed.items() if number >= since]
    unshown = [interval for interval in asked if interval not in shown]
    return Audit(
        log.head.size, len(asked), [i for i in unshown if i not in sealed], [i for i in unshown if i in sealed]
    )
