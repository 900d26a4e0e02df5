"""The options of `mcp`."""

from argparse import ArgumentParser as Parser

from observer.cli.flags import launching


def mcp(parser: Parser) -> None:
    launching.open_interval(parser)
    parser.add_argument("--hide", action="append", metavar="GLOB", help="neither read nor change what matches")
