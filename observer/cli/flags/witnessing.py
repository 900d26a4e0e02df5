"""The options of the commands around the log and its witnesses."""

from argparse import ArgumentParser as Parser

from observer.cli import values


def witness(parser: Parser) -> None:
    add = parser.add_argument
    add("action", choices=["serve", "key", "add", "logs", "refusals", "install"])
    add("log", nargs="?", metavar="LOG", help="with add: a file from `observer trust`, or any log's verifier key")
    add("--home", metavar="DIR", help="its state folder (default: ~/.local/state/observer-witness)")
    add("--name", metavar="NAME", help="at its first use: its name, such as example.org/witness")
    add("--listen", default="127.0.0.1:7380", metavar="HOST:PORT", help="with serve or install (default: %(default)s)")
    add("--dry-run", action="store_true", help="with install: print the files, and change nothing")


def proof(parser: Parser) -> None:
    parser.add_argument(
        "sizes", nargs="+", type=values.count, metavar="SIZE", help="of a head to join to the present one"
    )


def publish(parser: Parser) -> None:
    parser.add_argument("target", metavar="DIR")


def audit(parser: Parser) -> None:
    add = parser.add_argument
    add("log", metavar="LOG", help="the published log: a folder or an address")
    add("bundles", nargs="*", metavar="BUNDLE", help="further intervals that were shown")
    pins = parser.add_mutually_exclusive_group(required=True).add_argument
    pins("--store", metavar="S", help="its pins and its admissions")
    pins("--trust", metavar="FILE", help="from `observer trust`")
    add("--witness", action="append", metavar="SOURCE", help="a pinned witness's address, or its checkpoint in a file")
    add("--since", type=values.count, default=0, metavar="SIZE", help="list only what was committed from this size on")
