"""The options of the commands that look back."""

from argparse import ArgumentParser as Parser

from observer.cli import values


def interval(parser: Parser) -> None:
    parser.add_argument(
        "interval", nargs="?", default="", metavar="INTERVAL", help="id or prefix (default: the latest)"
    )


def log(parser: Parser) -> None:
    parser.add_argument("-n", "--limit", type=values.count, metavar="N", help="only the latest N")


def show(parser: Parser) -> None:
    interval(parser)
    parser.add_argument("--reads", action="store_true", help="also list the versions that were read")
