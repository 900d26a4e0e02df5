"""The options of the operator's commands."""

from argparse import ArgumentParser as Parser

from observer.cli import plugins, values


def doctor(parser: Parser) -> None:
    parser.add_argument("--apparmor", action="store_true", help="print the AppArmor profile that Ubuntu 24.04 needs")


def probe(parser: Parser) -> None:
    plugins.load("probe").add_options(parser)


def broker(parser: Parser) -> None:
    parser.add_argument("action", choices=["serve", "status", "stop", "rotate", "retire", "install"])
    parser.add_argument("--prometheus", action="store_true", help="with status: print Prometheus's text form")
    parser.add_argument("--dry-run", action="store_true", help="with install: print the files, and change nothing")
    add = parser.add_argument_group("serve").add_argument
    add("--home", metavar="DIR", help="the state folder (default: OBSERVER_HOME)")
    add("--socket", metavar="PATH", help="default: OBSERVER_SOCKET, else broker.sock in the state folder")
    add("--guard", action="append", metavar="DIR=USER[,USER]", help="let these users change a folder of the broker's")
    add("--config", metavar="FILE", help="guarded folders and disk shares, in TOML; SIGHUP reads it again")
    add("--spawner", metavar="PATH", help="serve every user, by workers that are started at this socket")


def fsck(parser: Parser) -> None:
    parser.add_argument("--all", action="store_true", help="every workspace whose history you may read")


def gc(parser: Parser) -> None:
    add = parser.add_argument
    add("--dry-run", action="store_true", help="say what would go, and change nothing")
    add(
        "--before",
        type=values.time,
        metavar="TIME",
        help="drop what was last written or replaced before then, such as 7d",
    )
    add("--purge", action="append", metavar="PATH|SHA256", help="drop every version of a path, or one content")
    add("--purge-text", action="store_true", help="drop every version that holds the line on standard input")
