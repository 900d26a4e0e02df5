"""The options of the commands that write by socket."""

import argparse
from argparse import ArgumentParser as Parser

from observer.cli import values


def request(parser: Parser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, metavar=name.upper())
    parser.add_argument("--id", default="", help="a retry with the same id returns the first result")
    parser.add_argument("--interval", default="", help="id or prefix (default: your latest open one)")


def write(parser: Parser) -> None:
    request(parser, "path")
    parser.add_argument("--expect", type=values.expectation, metavar="SHA256", help="the present digest, or 'absent'")
    parser.add_argument("--mode", type=values.mode, help="default: the present mode, or 644")


def rm(parser: Parser) -> None:
    request(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("-r", "--recursive", action="store_true", help="remove a folder with all in it")
    parser.add_argument("--expect", type=values.sha256, metavar="SHA256", help="the present digest")


def mv(parser: Parser) -> None:
    request(parser, "path", "to")
    parser.add_argument("-n", "--no-replace", action="store_true", help="refuse if TO exists")


def mkdir(parser: Parser) -> None:
    request(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("--mode", type=values.mode, help="default: 755")
    parser.add_argument("-p", "--parents", action="store_true", help=argparse.SUPPRESS)


def chmod(parser: Parser) -> None:
    parser.add_argument("mode", type=values.mode, metavar="MODE")
    request(parser, "path")


def ln(parser: Parser) -> None:
    request(parser, "target", "path")
