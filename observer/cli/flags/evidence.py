"""The options of the commands that hand out and check evidence."""

from argparse import ArgumentParser as Parser

from observer.cli import values
from observer.cli.flags.reviewing import interval


def export(parser: Parser) -> None:
    interval(parser)
    formats = ["bundle", "observed-effect", "audit-record", "receipts", "monitor-coverage"]
    parser.add_argument("--format", choices=formats, default="bundle")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="or - for standard output")
    parser.add_argument("--contents", action="store_true", help="include the bytes that were written and replaced")
    parser.add_argument("--since", type=values.count, action="append", metavar="SIZE", help="prove the log from here")


def further_proof(parser: Parser) -> None:
    parser.add_argument("--proof", metavar="SOURCE", help="joins far heads: from `observer proof`, or a published log")


def verify(parser: Parser) -> None:
    further_proof(parser)
    parser.add_argument(
        "bundle", metavar="FILE", help="a bundle, signed statements or receipts, or - for standard input"
    )
    signer = parser.add_mutually_exclusive_group(required=True)
    signer.add_argument("--trust", metavar="FILE", help="from `observer trust`")
    signer.add_argument("--key", action="append", metavar="KEY", help="for statements and receipts: a PEM file, or hex")
    parser.add_argument("--blob", action="append", metavar="FILE", help="a content that a statement says was read")


def coverage(parser: Parser) -> None:
    parser.add_argument("record", metavar="RECORD", help="anyone's monitor-coverage record, in JSON")
