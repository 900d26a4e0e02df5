"""From a command's words to the changes that they mean."""

import os
import re
from argparse import Namespace

from broker.protocol.replies import Row
from broker.protocol.review import Selection
from journal.errors import WrongCall
from journal.paths import below
from observer.cli import options
from observer.client.places import absolute, spelled


def path_in_workspace(arguments: Namespace, typed: str) -> str:
    path = below(options.workspace_of(arguments), options.from_folder(arguments, typed))
    if path is None:
        raise WrongCall(f"{typed} is outside the workspace {options.workspace_of(arguments)}")
    return spelled(path)


def interval_and_paths(arguments: Namespace, *, takes_interval: bool = True) -> tuple[str, list[str]]:
    """As with git, the first word is the interval if it looks like one and is no path, and `--` settles it."""
    words, interval = list(arguments.words), ""
    is_settled = arguments.paths is not None
    if words and takes_interval:
        looks_like_id = re.fullmatch("[0-9a-fA-F]{1,32}", words[0])
        if is_settled or (looks_like_id and not os.path.lexists(options.from_folder(arguments, words[0]))):
            interval = words.pop(0).lower()
    return interval, [*words, *(arguments.paths or ())]


def selection_of(arguments: Namespace, *, takes_interval: bool = True) -> Selection:
    interval, typed = interval_and_paths(arguments, takes_interval=takes_interval)
    paths = [path_in_workspace(arguments, word) for word in typed]
    agent, after = getattr(arguments, "agent", None), getattr(arguments, "after", None)
    workspace = absolute(options.workspace_of(arguments))
    return Selection(workspace, interval, agent and spelled(agent), after, () if "" in paths else tuple(paths))


def is_selected(row: Row, selection: Selection) -> bool:
    """A rename of a folder above a selected path concerns it too."""
    places = (row.path, row.to) if row.to and row.op != "connect" else (row.path,)
    pairs = ((place, path) for place in places for path in selection.paths if not row.workspace)
    return not selection.paths or any(
        below(path, place) is not None or (row.to and below(place, path)) for place, path in pairs
    )
