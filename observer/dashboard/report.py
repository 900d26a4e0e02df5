"""One interval as a file that needs no server: the page, with its answers inside."""

from typing import NamedTuple

from msgspec import Struct

from observer.client.blocking import Client
from observer.dashboard import page
from observer.dashboard.changes import Changes, Diff
from observer.dashboard.graph import MAX_REPORTED_RECORDS
from observer.dashboard.resources import Listed, Listing, Resources

DEFAULT_BUDGET = 8 << 20
# One large diff should not keep out the small ones after it, but the search for those has to end.
_MAX_MISFITS = 50


class Manifest(Struct, frozen=True):
    """How many distinct diffs the file holds, and how many it lacks for each reason."""

    interval: str
    budget: int
    embedded: int
    over_budget: int
    folded: int
    notice: str


class Report(NamedTuple):
    page: bytes
    manifest: Manifest


def _diffs_within(budget: int, views: list[Changes]) -> dict[str, Diff]:
    """The net change comes first. Folded files stay out, since ignored ones are where secrets are kept."""
    diffs: dict[str, Diff] = {}
    misfits = 0
    with Client() as client:
        for changes in views:
            wanted = (each.key for each in changes.listed if each.key and not each.fold and each.key not in diffs)
            for key, diff in changes.diffs(client, list(dict.fromkeys(wanted))):
                if (size := len(page.as_json({key: diff}))) <= budget:
                    diffs[key], budget = diff, budget - size
                elif (misfits := misfits + 1) == _MAX_MISFITS:
                    return diffs
    return diffs


def _manifest(interval: str, budget: int, embedded: int, views: list[Changes]) -> Manifest:
    every = {each.key for changes in views for each in changes.listed if each.key}
    unfolded = {each.key for changes in views for each in changes.listed if each.key and not each.fold}
    over, folded = len(unfolded) - embedded, len(every - unfolded)
    holds = "This report holds file contents" if embedded else "This report holds names, but no file contents"
    notice = f"{holds}: {embedded:,} of {len(every):,} diffs, within a budget of {budget:,} bytes."
    reasons = (over, "over the budget"), (folded, "of git's own or ignored files")
    if left_out := " and ".join(f"{count:,} {why}" for count, why in reasons if count):
        notice += f" Left out: {left_out}."
    return Manifest(interval, budget, embedded, over, folded, notice)


def build(resources: Resources, selector: str, budget: int) -> Report:
    overview, events = resources.activity(selector, "")
    interval = overview.summary.id
    views = {view: changes(interval, "") for view, changes in resources.changes.items()}
    diffs = _diffs_within(budget, list(views.values()))
    manifest = _manifest(interval, budget, len(diffs), list(views.values()))
    graph = resources.graph(interval, "")
    answers = {
        "intervals": Listing(resources.workspace, [Listed.of(overview.summary, "")]),
        "overview": overview,
        "verification": resources.verification(interval, ""),
        "events": events,
        "diff": diffs,
        "graph": graph.drawing,
        "edge": {edge.key: graph.records(edge.key, MAX_REPORTED_RECORDS) for edge in graph.drawing.edges},
        "notice": manifest.notice,
        **{view: changes.listed for view, changes in views.items()},
    }
    return Report(page.document(answers), manifest)
