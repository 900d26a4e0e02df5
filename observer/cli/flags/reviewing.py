"""The options of the commands that look back, and undo."""

from argparse import ArgumentParser as Parser

from observer.cli import values


def interval(parser: Parser) -> None:
    parser.add_argument(
        "interval", nargs="?", default="", metavar="INTERVAL", help="id or prefix (default: the latest)"
    )


def screen(parser: Parser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--color", "--colour", choices=["auto", "always", "never"], default="auto", help="default: on a terminal")
    add("--no-pager", action="store_true", help="else OBSERVER_PAGER, PAGER or less is used on a terminal")
    add("--date", choices=["relative", "iso"], help="default: relative on a terminal")


def words(parser: Parser, metavar: str = "[INTERVAL] [--] PATH") -> None:
    parser.add_argument("words", nargs="*", metavar=metavar, help="only these paths, and what lies below them")


def _selection(parser: Parser) -> None:
    words(parser)
    parser.add_argument("--agent", metavar="NAME", help="in place of INTERVAL: every interval by this name")
    parser.add_argument(
        "--after", type=values.count, metavar="RECORD", help="in place of INTERVAL: all after this record"
    )


def _listing(parser: Parser) -> None:
    parser.add_argument("--stat", action="store_true", help="count the changed lines of each file")
    parser.add_argument("--all", action="store_true", help="do not fold git's own files and ignored ones")
    screen(parser)


def log(parser: Parser) -> None:
    words(parser, "PATH")
    add = parser.add_argument
    add("-n", "--limit", type=values.count, metavar="N", help="only the latest N")
    add("--agent", metavar="NAME", help="only intervals by this name")
    add("--since", type=values.time, metavar="TIME", help="such as 2h, '3 days ago', yesterday or 2027-01-31")
    add("--until", type=values.time, metavar="TIME")
    add("-f", "--follow", action="store_true", help="print each new record as it is made, until Ctrl-C")
    _listing(parser)


def show(parser: Parser) -> None:
    words(parser)
    parser.add_argument("--reads", action="store_true", help="also list the versions that were read")
    _listing(parser)


def diff(parser: Parser) -> None:
    _selection(parser)
    parser.add_argument("--steps", action="store_true", help="every version, with the program that wrote it")
    parser.add_argument("-U", "--unified", type=values.count, default=3, metavar="N", help="lines of context")
    _listing(parser)


def blame(parser: Parser) -> None:
    parser.add_argument("path", metavar="PATH")
    screen(parser)


def undo(parser: Parser) -> None:
    _selection(parser)
    add = parser.add_argument
    add("-y", "--yes", action="store_true", help="do not ask")
    add("-n", "--dry-run", action="store_true", help="print the whole plan, and change nothing")
    add("--deny", action="append", metavar="GLOB", help="refuse the undo if it would change what matches")
    add("--allow", action="append", metavar="GLOB", help="an exception to the deny patterns of your settings")
    conflicts = parser.add_argument_group("where somebody else has changed a path since (default: stop)")
    conflicts.add_argument("--merge", action="store_true", help="keep their lines, and take back the others")
    rest = conflicts.add_mutually_exclusive_group().add_argument
    rest("--skip", action="store_true", help="leave it as it is")
    rest("--force", action="store_true", help="replace it; their version is stored, and undoing this brings it back")


def checkout(parser: Parser) -> None:
    parser.add_argument("target", metavar="DIR", help="a new folder")
    interval(parser)
    parser.add_argument("--before", action="store_true", help="as it was before the interval, not after it")
    parser.add_argument("--record", type=values.count, metavar="N", help="as it was after this record")
    parser.add_argument("--partial", action="store_true", help="leave out what is neither stored nor in the workspace")


def completion(parser: Parser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "words"], metavar="{bash,zsh,fish}")


def cat(parser: Parser) -> None:
    parser.add_argument("sha256", type=values.sha256)
