"""The options of the dashboard."""

from argparse import ArgumentParser as Parser

from observer.cli import values
from observer.cli.flags.reviewing import interval


def dashboard(parser: Parser) -> None:
    interval(parser)
    add = parser.add_argument
    add("--port", type=values.count, metavar="N", help="on 127.0.0.1 (default: a free one)")
    add("--no-open", action="store_true", help="only print the address")
    add("--trust", metavar="FILE", help="verify against these pins (default: the broker's own)")
    add("--export", metavar="FILE", help="write INTERVAL as one HTML file, and serve nothing; - is standard output")
    add("--budget", type=values.size, metavar="SIZE", help="with --export: how much of diffs to embed (default: 8M)")
