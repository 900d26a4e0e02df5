"""The options of the consumer's commands."""

from argparse import ArgumentParser as Parser

from observer.cli.flags.launching import launch


def admit(parser: Parser) -> None:
    parser.add_argument("bundle", nargs="?", metavar="BUNDLE", help="or - for standard input")
    parser.add_argument("--store", required=True, metavar="S")
    parser.add_argument("--init", action="store_true", help="make the store, with the pins of --trust")
    parser.add_argument("--trust", metavar="FILE", help="from `observer trust`")
    parser.add_argument("--policy", metavar="FILE", help="what to accept, in TOML; stands in for a declaration")


def declare(parser: Parser) -> None:
    parser.add_argument("--store", required=True, metavar="S")
    launch(parser)
