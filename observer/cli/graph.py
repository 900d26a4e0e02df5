"""`observer graph`."""

import sys
from argparse import Namespace
from functools import partial

from broker.protocol.graph import AskGraph
from journal.errors import WrongCall
from observer.cli import options, output, times
from observer.cli.progress import Working
from observer.cli.screen import screen_for
from observer.cli.selecting import interval_and_paths
from observer.client.blocking import Client
from observer.client.places import absolute, spelled
from observer.graph.building import graph_of
from observer.graph.dot import dot_lines
from observer.graph.picture import DEFAULT_TOP, picture_of
from observer.graph.text import lines_of

_EVERY_INTERVAL = 2**53 - 1


def graph(arguments: Namespace) -> None:
    if arguments.dot and arguments.json:
        raise WrongCall("give --dot or --json, and only one of them")
    if arguments.history and (arguments.last is not None or arguments.since):
        raise WrongCall("--history takes every interval, so it goes with neither --last nor --since")
    interval, typed = interval_and_paths(arguments)
    # A path may lie in any workspace.
    paths = [spelled(options.from_folder(arguments, word)) for word in typed]
    last = _EVERY_INTERVAL if arguments.history else arguments.last
    with Client() as client, Working("linking the actions"):
        request = AskGraph(absolute(options.workspace_of(arguments)), interval, last, arguments.since)
        found = graph_of(client, request, paths)
    if arguments.json:
        output.print_json(found)
        return
    picture = picture_of(found, None if arguments.all else DEFAULT_TOP if arguments.top is None else arguments.top)
    if arguments.dot:
        # Graphviz reads UTF-8, whatever the locale.
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in dot_lines(picture))
        return
    with screen_for(arguments) as screen:
        when = partial(times.shown, relative=times.is_relative(arguments, screen.is_for_a_person))
        for line in lines_of(picture, when, is_whole=arguments.all):
            screen.say(*line)
