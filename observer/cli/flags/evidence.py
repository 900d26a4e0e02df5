"""The options of the commands that hand out and check evidence."""

from argparse import ArgumentParser as Parser

from observer.cli import values
from observer.cli.flags.reviewing import interval


def export(parser: Parser) -> None:
    interval(parser)
    parser.add_argument("--format", choices=["bundle", "monitor-coverage"], default="bundle")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="or - for standard output")
    parser.add_argument("--contents", action="store_true", help="include the bytes that were written and replaced")
    parser.add_argument("--since", type=values.count, action="append", metavar="SIZE", help="prove the log from here")


def verify(parser: Parser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="or - for standard input")
    parser.add_argument("--trust", required=True, metavar="FILE", help="from `observer trust`")


def coverage(parser: Parser) -> None:
    parser.add_argument("record", metavar="RECORD", help="anyone's monitor-coverage record, in JSON")
