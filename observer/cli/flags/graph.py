"""The options of `graph`."""

from argparse import ArgumentParser as Parser

from observer.cli import values
from observer.cli.flags.reviewing import screen, words


def graph(parser: Parser) -> None:
    words(parser)
    parser.add_argument("--dot", action="store_true", help="print it for Graphviz")
    add = parser.add_argument_group("more of the history of the run's workspaces").add_argument
    add("-n", "--last", type=values.count, metavar="N", help="the latest N intervals of each")
    add("--since", type=values.time, metavar="TIME", help="such as 2h, '3 days ago', yesterday or 2027-01-31")
    add("--history", action="store_true", help="all of it")
    add = parser.add_argument_group("folding (JSON is never folded)").add_mutually_exclusive_group().add_argument
    add("--top", type=values.count, metavar="N", help="show N resources, and twice as many agents (default: 12)")
    add("--all", action="store_true", help="fold nothing")
    screen(parser)
