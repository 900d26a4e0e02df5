"""Checking journal, log, store and tree against each other."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

from broker.keeper.findings import differences, observe
from broker.keeper.home import Home
from broker.keeper.workspace import Workspace
from broker.protocol.replies import Checked
from broker.seam import ASIDE_PREFIX
from journal.errors import Damaged, ObserverError
from journal.log.heads import Leaf
from journal.storage.archive import Archive
from journal.storage.audit import Audit

_MAX_LISTED = 1000


class Survey(NamedTuple):
    """One moment of a workspace: how far its journal goes, what the log holds of it, and where its tree differs."""

    end: int
    leaves: list[Leaf]
    differences: list[str]
    is_open: bool


def check_log(home: Home) -> list[str]:
    try:
        home.log.audit()
    except ObserverError as error:
        return [f"log: {error}"]
    return []


def survey_of(workspace: Workspace) -> Survey | ObserverError:
    """The only part that holds up the workspace's writers."""
    try:
        return _survey(workspace)
    except ObserverError as error:
        return error


def _survey(workspace: Workspace) -> Survey:
    with workspace.loaded() as real:
        journal = real.journal
        if journal.intervals:
            observe(real, workspace.loader.rescan())
        try:
            differing = differences(real, workspace.worker.survey())
        except OSError:
            differing = ["."]
        if journal.intervals:
            # What a person has changed during the survey is a gap, and no fault.
            before = journal.tree
            observe(real, workspace.loader.rescan())
            journal.commit()
            differing = [path for path in differing if before.entry(path) == journal.tree.entry(path)]
        leaves = workspace.home.log.catalogue.leaves_of(workspace.place, journal.header.first_leaf)
        journal.flush_index()
        return Survey(journal.end, leaves, differing, bool(journal.intervals))


def judge(workspace: Workspace, survey: Survey | ObserverError, *, guarded: bool) -> Checked:
    checked = Checked(workspace.path, workspace.place.owner)
    if isinstance(survey, Damaged):
        checked.problems.append(f"journal: {survey}")
        return checked
    try:
        with closing(Archive.for_reading(workspace.folder)) as archive:
            audit = Audit(archive, workspace.home.log.keys.known)
            checked.problems += audit.problems(survey.end if isinstance(survey, Survey) else archive.last_snapshot())
    except (OSError, sqlite3.Error) as error:
        checked.unchecked.append(f"journal and store: {getattr(error, 'strerror', None) or error}")
        return checked
    checked.records, checked.contents = audit.records, audit.contents
    checked.gone = len(audit.gone)
    checked.intervals = sum(leaf.type == "commitment" for leaf in audit.leaves)
    if isinstance(survey, ObserverError):
        checked.unchecked.append(f"the tree, the log's leaves and the latest records: {survey}")
        return checked
    if not checked.problems:
        held, logged = set(audit.leaves), set(survey.leaves)
        for lacking, leaves in (("log", held - logged), ("journal", logged - held)):
            checked.problems += (f"{lacking}: it lacks the {leaf.type} of interval {leaf.interval}" for leaf in leaves)
    for path in survey.differences:
        # Between intervals, a personal workspace is its owner's to change.
        if guarded or survey.is_open or path.startswith(ASIDE_PREFIX):
            checked.problems.append(f"tree: '{path}' is not what the last record says")
    checked.differences = survey.differences[:_MAX_LISTED]
    del checked.problems[_MAX_LISTED:]
    return checked
