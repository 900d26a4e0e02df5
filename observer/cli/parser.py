"""Every command. Only the one that is asked for is loaded."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from journal.errors import WrongCall
from observer.cli import exits
from observer.cli.output import inert

Parser = argparse.ArgumentParser


# For each: the function that carries it out, its summary, and the function in `flags` that adds its options.
COMMANDS: dict[str, tuple[str, str, str]] = {
    "run": ("running.run", "run an agent in a sandbox, and record its changes", "launching.run"),
    "open": ("writing.open_interval", "open an interval for an unconfined client", "launching.open_interval"),
    "grant": ("granting.grant", "make, list or revoke a signed mandate for runs", "granting.grant"),
    "write": ("writing.write", "replace a file with standard input", "writing.write"),
    "rm": ("writing.remove", "remove files or folders", "writing.rm"),
    "mv": ("writing.rename", "give a file or folder a new path", "writing.mv"),
    "mkdir": ("writing.mkdir", "make folders, and those above them", "writing.mkdir"),
    "ln": (
        "writing.link",
        "make PATH a symbolic link to TARGET",
        "writing.ln",
    ),
    "chmod": ("writing.chmod", "change a mode", "writing.chmod"),
    "seal": ("writing.seal", "seal an interval that you opened", "reviewing.interval"),
    "log": ("listing.log", "list the workspace's intervals", "reviewing.log"),
    "show": ("review.show", "show what happened in an interval", "reviewing.show"),
    "diff": ("diffing.diff", "print the net change as a patch", "reviewing.diff"),
    "blame": ("blaming.blame", "say who wrote each line of a file", "reviewing.blame"),
    "undo": ("undoing.undo", "take an interval's changes back, and nobody else's", "reviewing.undo"),
    "checkout": ("checking_out.checkout", "write the tree as it was into a new folder", "reviewing.checkout"),
    "graph": ("graph.graph", "show which agents touched which resources, and how they met", "graph.graph"),
    "stats": ("stats.stats", "sum up runs and their notes by model, role, harness and task", "notes.stats"),
    "note": ("noting.note", "add a note: what an agent says of itself", "notes.note"),
    "hook": ("noting.hook", "turn a harness's hook call on standard input into a note", "notes.hook"),
    "mcp": ("mcp.mcp", "serve file tools over the Model Context Protocol", "mcp.mcp"),
    "dashboard": ("dashboard.dashboard", "review the intervals in a browser, or write a report", "dashboard.dashboard"),
    "completion": ("completion.completion", "print a shell's completion script", "reviewing.completion"),
    "cat": ("review.cat", "print a stored content", "reviewing.cat"),
    "export": ("evidence.export", "write an interval's evidence to a file", "evidence.export"),
    "trust": ("evidence.trust", "print the pins that a consumer needs: keys and log head", ""),
    "key": ("evidence.key", "print the broker's public key as PEM", ""),
    "verify": ("verifying.verify_bundle", "check a bundle offline", "evidence.verify"),
    "coverage": (
        "coverage.coverage",
        "judge whether a monitor-coverage record supports its verdict",
        "evidence.coverage",
    ),
    "disclose": (
        "disclosing.disclose",
        "open concealed commands and tool inputs with the forensic key",
        "disclosing.disclose",
    ),
    "declare": ("consuming.declare", "record, before a run, what you will admit", "consuming.declare"),
    "admit": ("consuming.admit", "accept a bundle, at most once", "consuming.admit"),
    "audit": ("auditing.audit", "hold a published log to your pins, and list what was never shown", "witnessing.audit"),
    "proof": ("witnessing.proof", "print the proof that joins older heads of the log", "witnessing.proof"),
    "publish": ("witnessing.publish", "write the log into a folder, as static files", "witnessing.publish"),
    "witness": ("witnessing.witness", "serve or manage a witness", "witnessing.witness"),
    "doctor": ("doctor.doctor", "check all that a run needs, and name each fix", "operating.doctor"),
    "fsck": ("checking.fsck", "check journal, log, store and tree against each other", "operating.fsck"),
    "gc": ("collecting.gc", "drop old contents, or purge a secret; records stay", "operating.gc"),
    "probe": ("plugins.run", "test the sandbox's boundary, beside an unconfined control", "operating.probe"),
    "broker": (
        "operating.broker",
        "install, serve, ask or stop the broker, rotate its key, or retire a chain",
        "operating.broker",
    ),
}


_TAKE_PATHS = ("log", "show", "diff", "undo", "graph", "completion")


def _common(parser: Parser) -> None:
    # No defaults here: the command's parser would overwrite what stood before the command.
    add = parser.add_argument
    add("-C", dest="folder", metavar="DIR", default=argparse.SUPPRESS, help="act on the workspace of DIR")
    add("--json", action="store_true", default=argparse.SUPPRESS, help="print the result as JSON")


class _Formatter(argparse.HelpFormatter):
    """argparse makes one for each option, and would load shutil to learn the terminal's width."""

    def __init__(self, prog: str) -> None:
        try:
            columns = int(os.environ.get("COLUMNS") or os.get_terminal_size(1).columns)
        except (ValueError, OSError):
            columns = 0
        super().__init__(prog, width=(columns or 80) - 2)


def _add_options(parser: Parser, verb: str) -> None:
    _common(parser)
    if flags := COMMANDS[verb][2]:
        module, function = flags.split(".")
        getattr(import_module(f"observer.cli.flags.{module}"), function)(parser)


def command_parser(verb: str) -> Parser:
    _add_options(parser := Parser(), verb)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    arguments = argparse.Namespace(folder=".", json=False, verb=None, paths=None)

    class CommandParser(Parser):
        def error(self, message: str) -> NoReturn:
            status = exits.status_for(WrongCall(message), arguments.verb)
            self.exit(status, f"{self.prog}: {inert(message)}. See `{self.prog} --help`\n")

    parser = CommandParser(
        prog="observer",
        formatter_class=_Formatter,
        allow_abbrev=False,
        description="Records an agent's changes in a signed journal before they reach your files.",
        epilog="Exit status: 0 yes, 1 refused, 2 wrong call, 3 undecidable. `run` gives the agent's own, or 125.",
    )
    _common(parser)
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="verb", metavar="COMMAND")
    verb = next(
        (word for before, word in zip(("", *argv), argv, strict=False) if word in COMMANDS and before != "-C"), None
    )
    # The others are needed only to be listed, in the help or in an error.
    for name in [verb] if verb and verb == argv[0] else COMMANDS:
        handler, summary, _ = COMMANDS[name]
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            formatter_class=_Formatter,
            add_help=name == verb,
        )
        if name == verb:
            command.set_defaults(handler=handler)
            _add_options(command, name)
    if verb in _TAKE_PATHS and "--" in argv:
        argv, arguments.paths = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    _, rest = (
        parser.parse_known_args(argv, arguments) if verb in _TAKE_PATHS else (parser.parse_args(argv, arguments), [])
    )
    # argparse takes only one run of words, and options may stand between them.
    if unknown := [word for word in rest if word.startswith("-") or "words" not in arguments]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:
        arguments.words += rest
    if arguments.version:
        arguments.handler = "operating.version"
    elif arguments.verb is None:
        parser.print_help(sys.stderr)
        parser.exit(exits.WRONG_CALL)
    return arguments
