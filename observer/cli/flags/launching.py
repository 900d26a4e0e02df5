"""What an interval may do, and how a run is launched."""

import argparse
from argparse import ArgumentParser as Parser

from journal.ops import ALL_OPERATIONS
from observer.cli import values


def limits(parser: Parser) -> None:
    add = parser.add_argument_group("authority").add_argument
    add("--name", metavar="N", help="the agent's name in the record")
    add("--scope", action="append", metavar="P", help="change nothing outside this path (repeatable)")
    add("--deny", action="append", metavar="GLOB", help="change nothing that matches, as in .gitignore (repeatable)")
    add("--allow", action="append", metavar="GLOB", help="an exception to the deny patterns (repeatable)")
    add("--operations", type=values.operations, metavar="LIST", help="out of " + ",".join(ALL_OPERATIONS))
    add("--max-file-bytes", type=values.size, metavar="SIZE", help="the largest file, such as 10M")
    add("--max-bytes", type=values.size, metavar="SIZE", help="the most bytes written in all")
    add("--max-changes", type=values.count, metavar="N", help="the most changes in all")
    add("--lifetime", type=values.duration, metavar="TIME", help="deny all changes after this long, such as 30m")
    add("--grant", action="append", metavar="FILE", help="change only what this grant allows (repeatable)")
    add("--witnessed", action="store_const", const=True, help="change nothing before the commitment is cosigned")


def launch(parser: Parser) -> None:
    limits(parser)
    add = parser.add_argument_group("sandbox").add_argument
    add("--hide", action="append", metavar="GLOB", help="neither show nor change what matches (repeatable)")
    add("--read", action="append", metavar="PATH", help="also show this path of the host, read-only (repeatable)")
    add("--share", action="append", metavar="DIR", help="a further workspace, recorded like the first (repeatable)")
    add("--scratch", action="append", metavar="P", help="a fast, unobserved folder that is kept (repeatable)")
    add("--env", action="append", metavar="NAME[=VALUE]", help="pass or set a variable (repeatable)")
    add("--profile", metavar="NAME", help="the agent's profile, or none (default: by the command's name)")
    add("--read-only", action="store_const", const=True, help="no view: the agent writes by socket only")
    add = parser.add_argument_group("lost updates").add_argument
    add(
        "--races", choices=["refuse", "record"], help="for a change to what somebody else has changed since it was read"
    )
    add("--derived", action="append", metavar="GLOB", help="build outputs, which may always be replaced (repeatable)")
    add = parser.add_argument_group("network (default: none, or the profile's hosts)").add_argument
    add("--allow-host", action="append", dest="allow_hosts", metavar="H[:PORT]", help="through a proxy (repeatable)")
    add("--forward", action="append", type=values.count, metavar="PORT", help="a port of this machine (repeatable)")
    add("--network", choices=["none", "open"], help="open is the host's whole network, unobserved")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD...", help="the agent and its arguments")


def declared(parser: Parser) -> None:
    parser.add_argument("--declaration", metavar="FILE", help="the consumer's declaration that this answers")


def run(parser: Parser) -> None:
    declared(parser)
    parser.add_argument("--bundle", metavar="FILE", help="write the sealed interval's bundle here")
    parser.add_argument(
        "--attest",
        action=argparse.BooleanOptionalAction,
        help="wait up to 2 s in all, so that the run can be exported as observed-effect (default: as the profile says)",
    )
    parser.add_argument("--dry-run", action="store_true", help="print what the agent could read, write and reach")
    launch(parser)


def open_interval(parser: Parser) -> None:
    declared(parser)
    limits(parser)
