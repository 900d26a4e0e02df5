"""Every command and option. `handler` names the function that carries a command out."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from journal.errors import WrongCall
from observer.cli import exits, plugins, values
from observer.cli.output import inert

Parser = argparse.ArgumentParser


def _interval(parser: Parser) -> None:
    parser.add_argument(
        "interval", nargs="?", default="", metavar="INTERVAL", help="id or prefix (default: the latest)"
    )


def _limits(parser: Parser) -> None:
    add = parser.add_argument_group("authority").add_argument
    add("--name", metavar="N", help="the agent's name in the record")
    add("--scope", action="append", metavar="P", help="change nothing outside this path (repeatable)")
    add("--deny", action="append", metavar="GLOB", help="change nothing that matches, as in .gitignore (repeatable)")
    add("--allow", action="append", metavar="GLOB", help="an exception to the deny patterns (repeatable)")
    add("--operations", type=values.operations, metavar="LIST", help="out of " + ",".join(values.OPERATIONS))
    add("--max-file-bytes", type=values.size, metavar="SIZE", help="the largest file, such as 10M")
    add("--max-bytes", type=values.size, metavar="SIZE", help="the most bytes written in all")
    add("--max-changes", type=values.count, metavar="N", help="the most changes in all")
    add("--lifetime", type=values.duration, metavar="TIME", help="deny all changes after this long, such as 30m")


def _launch(parser: Parser) -> None:
    _limits(parser)
    add = parser.add_argument_group("sandbox").add_argument
    add("--hide", action="append", metavar="GLOB", help="neither show nor change what matches (repeatable)")
    add("--read", action="append", metavar="PATH", help="also show this path of the host, read-only (repeatable)")
    add("--share", action="append", metavar="DIR", help="a further workspace, recorded like the first (repeatable)")
    add("--scratch", action="append", metavar="P", help="a fast, unobserved folder that is kept (repeatable)")
    add("--env", action="append", metavar="NAME[=VALUE]", help="pass or set a variable (repeatable)")
    add("--profile", metavar="NAME", help="the agent's profile, or none (default: by the command's name)")
    add("--read-only", action="store_const", const=True, help="no view: the agent writes by socket only")
    add = parser.add_argument_group("network (default: none, or the profile's hosts)").add_argument
    add("--allow-host", action="append", dest="allow_hosts", metavar="H[:PORT]", help="through a proxy (repeatable)")
    add("--forward", action="append", type=values.count, metavar="PORT", help="a port of this machine (repeatable)")
    add("--network", choices=["none", "open"], help="open is the host's whole network, unobserved")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD...", help="the agent and its arguments")


def _declared(parser: Parser) -> None:
    parser.add_argument("--declaration", metavar="FILE", help="the consumer's declaration that this answers")


def _run(parser: Parser) -> None:
    _declared(parser)
    parser.add_argument("--bundle", metavar="FILE", help="write the sealed interval's bundle here")
    parser.add_argument("--dry-run", action="store_true", help="print what the agent could read, write and reach")
    _launch(parser)


def _open(parser: Parser) -> None:
    _declared(parser)
    _limits(parser)


def _request(parser: Parser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, metavar=name.upper())
    parser.add_argument("--id", default="", help="a retry with the same id returns the first result")
    parser.add_argument("--interval", default="", help="id or prefix (default: your latest open one)")


def _write(parser: Parser) -> None:
    _request(parser, "path")
    parser.add_argument("--expect", type=values.expectation, metavar="SHA256", help="the present digest, or 'absent'")
    parser.add_argument("--mode", type=values.mode, help="default: the present mode, or 644")


def _rm(parser: Parser) -> None:
    _request(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("-r", "--recursive", action="store_true", help="remove a folder with all in it")
    parser.add_argument("--expect", type=values.sha256, metavar="SHA256", help="the present digest")


def _mv(parser: Parser) -> None:
    _request(parser, "path", "to")
    parser.add_argument("-n", "--no-replace", action="store_true", help="refuse if TO exists")


def _mkdir(parser: Parser) -> None:
    _request(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("--mode", type=values.mode, help="default: 755")
    parser.add_argument("-p", "--parents", action="store_true", help=argparse.SUPPRESS)


def _chmod(parser: Parser) -> None:
    parser.add_argument("mode", type=values.mode, metavar="MODE")
    _request(parser, "path")


def _log(parser: Parser) -> None:
    parser.add_argument("-n", "--limit", type=values.count, metavar="N", help="only the latest N")


def _export(parser: Parser) -> None:
    _interval(parser)
    parser.add_argument("--format", choices=["bundle", "monitor-coverage"], default="bundle")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="or - for standard output")
    parser.add_argument("--contents", action="store_true", help="include the bytes that were written and replaced")
    parser.add_argument("--since", type=values.count, action="append", metavar="SIZE", help="prove the log from here")


def _verify(parser: Parser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="or - for standard input")
    parser.add_argument("--trust", required=True, metavar="FILE", help="from `observer trust`")


def _coverage(parser: Parser) -> None:
    parser.add_argument("record", metavar="RECORD", help="anyone's monitor-coverage record, in JSON")


def _admit(parser: Parser) -> None:
    parser.add_argument("bundle", nargs="?", metavar="BUNDLE", help="or - for standard input")
    parser.add_argument("--store", required=True, metavar="S")
    parser.add_argument("--init", action="store_true", help="make the store, with the pins of --trust")
    parser.add_argument("--trust", metavar="FILE", help="from `observer trust`")
    parser.add_argument("--policy", metavar="FILE", help="what to accept, in TOML; stands in for a declaration")


def _declare(parser: Parser) -> None:
    parser.add_argument("--store", required=True, metavar="S")
    _launch(parser)


def _doctor(parser: Parser) -> None:
    parser.add_argument("--apparmor", action="store_true", help="print the AppArmor profile that Ubuntu 24.04 needs")


def _probe(parser: Parser) -> None:
    plugins.load("probe").add_options(parser)


def _show(parser: Parser) -> None:
    _interval(parser)
    parser.add_argument("--reads", action="store_true", help="also list the versions that were read")


def _broker(parser: Parser) -> None:
    parser.add_argument("action", choices=["serve", "status", "stop", "rotate", "retire", "install"])
    parser.add_argument("--prometheus", action="store_true", help="with status: print Prometheus's text form")
    parser.add_argument("--dry-run", action="store_true", help="with install: print the files, and change nothing")
    add = parser.add_argument_group("serve").add_argument
    add("--home", metavar="DIR", help="the state folder (default: OBSERVER_HOME)")
    add("--socket", metavar="PATH", help="default: OBSERVER_SOCKET, else broker.sock in the state folder")
    add("--guard", action="append", metavar="DIR=USER[,USER]", help="let these users change a folder of the broker's")
    add("--config", metavar="FILE", help="guarded folders and disk shares, in TOML; SIGHUP reads it again")
    add("--spawner", metavar="PATH", help="serve every user, by workers that are started at this socket")


def _fsck(parser: Parser) -> None:
    parser.add_argument("--all", action="store_true", help="every workspace whose history you may read")


_COMMANDS: dict[str, tuple[str, str, Callable[[Parser], object]]] = {
    "run": ("running.run", "run an agent in a sandbox, and record its changes", _run),
    "open": ("writing.open_interval", "open an interval for an unconfined client", _open),
    "write": ("writing.write", "replace a file with standard input", _write),
    "rm": ("writing.remove", "remove files or folders", _rm),
    "mv": ("writing.rename", "give a file or folder a new path", _mv),
    "mkdir": ("writing.mkdir", "make folders, and those above them", _mkdir),
    "ln": ("writing.link", "make PATH a symbolic link to TARGET", lambda parser: _request(parser, "target", "path")),
    "chmod": ("writing.chmod", "change a mode", _chmod),
    "seal": ("writing.seal", "seal an interval that you opened", _interval),
    "log": ("review.log", "list the workspace's intervals", _log),
    "show": ("review.show", "show what happened in an interval", _show),
    "cat": ("review.cat", "print a stored content", lambda parser: parser.add_argument("sha256", type=values.sha256)),
    "export": ("evidence.export", "write an interval's evidence to a file", _export),
    "trust": ("evidence.trust", "print the pins that a consumer needs: keys and log head", lambda _: None),
    "key": ("evidence.key", "print the broker's public key as PEM", lambda _: None),
    "verify": ("consuming.verify_bundle", "check a bundle offline", _verify),
    "coverage": ("coverage.coverage", "judge whether a monitor-coverage record supports its verdict", _coverage),
    "declare": ("consuming.declare", "record, before a run, what you will admit", _declare),
    "admit": ("consuming.admit", "accept a bundle, at most once", _admit),
    "doctor": ("doctor.doctor", "check all that a run needs, and name each fix", _doctor),
    "fsck": ("checking.fsck", "check journal, log, store and tree against each other", _fsck),
    "probe": ("plugins.run", "test the sandbox's boundary, beside an unconfined control", _probe),
    "broker": (
        "operating.broker",
        "install, serve, ask or stop the broker, rotate its key, or retire a chain",
        _broker,
    ),
}


def _common(parser: Parser) -> None:
    # No defaults here: the command's parser would overwrite what stood before the command.
    add = parser.add_argument
    add("-C", dest="folder", metavar="DIR", default=argparse.SUPPRESS, help="act on the workspace of DIR")
    add("--json", action="store_true", default=argparse.SUPPRESS, help="print the result as JSON")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    arguments = argparse.Namespace(folder=".", json=False, verb=None)

    class CommandParser(Parser):
        def error(self, message: str) -> NoReturn:
            status = exits.status_for(WrongCall(message), arguments.verb)
            self.exit(status, f"{self.prog}: {inert(message)}. See `{self.prog} --help`\n")

    parser = CommandParser(
        prog="observer",
        allow_abbrev=False,
        description="Records an agent's changes in a signed journal before they reach your files.",
        epilog="Exit status: 0 yes, 1 refused, 2 wrong call, 3 undecidable. `run` gives the agent's own, or 125.",
    )
    _common(parser)
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="verb", metavar="COMMAND")
    verb = next(
        (word for before, word in zip(("", *argv), argv, strict=False) if word in _COMMANDS and before != "-C"), None
    )
    for name, (handler, summary, add_options) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == verb:
            command.set_defaults(handler=handler)
            _common(command)
            add_options(command)
    parser.parse_args(argv, arguments)
    if arguments.version:
        arguments.handler = "operating.version"
    elif arguments.verb is None:
        parser.print_help(sys.stderr)
        parser.exit(exits.WRONG_CALL)
    return arguments
