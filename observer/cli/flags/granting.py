"""The options of `grant`."""

from argparse import ArgumentParser as Parser

from journal.ops import ALL_OPERATIONS
from observer.cli import values


def grant(parser: Parser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write the grant here (default: standard output)")
    add("--principal", metavar="USER", help="who may use it (default: you); another user needs the broker's operator")
    add = parser.add_argument_group("terms").add_argument
    add(
        "--path",
        "--scope",
        action="append",
        dest="within",
        metavar="P",
        help="change nothing outside this (repeatable)",
    )
    add("--operations", type=values.operations, metavar="LIST", help="out of " + ",".join(ALL_OPERATIONS))
    add("--lifetime", type=values.duration, metavar="TIME", help="how long it is valid (default: 8h)")
    add("--not-before", type=values.date, metavar="DATE", help="when it becomes valid (default: now)")
    add("--max-file-bytes", type=values.size, metavar="SIZE", help="the cap for each write, such as 10M")
    add("--max-bytes", type=values.size, metavar="SIZE", help="the cap for all runs and delegates together")
    add("--single-use", action="store_true", help="it ends with the first change that is accepted")
    add("--exact", nargs=2, metavar=("PATH", "CONTENT"), help="only this write; CONTENT is a file or a SHA-256")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--list", action="store_true", help="list the grants that have not expired, and what they have spent")
    instead("--revoke", metavar="ID|FILE", help="end a grant now, also for runs that are under way")
