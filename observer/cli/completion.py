"""`observer completion`: a few lines for a shell, which then asks this same command for its candidates."""

import argparse
from collections.abc import Iterator
from contextlib import suppress

from journal.canonical import SHORT_ID
from journal.errors import ObserverError
from observer.cli import options
from observer.cli.parser import COMMANDS, command_parser

_RECENT = 30
_SCRIPTS = {
    "bash": """_observer() { mapfile -t COMPREPLY < <(observer completion words -- "${COMP_WORDS[@]:1:COMP_CWORD}"); }
complete -o default -F _observer observer
""",
    "zsh": """_observer() { compadd -- ${(f)"$(observer completion words -- "${(@)words[2,CURRENT]}")"} || _files }
compdef _observer observer
""",
    "fish": """complete -c observer -a '(observer completion words -- (commandline -opc)[2..] (commandline -ct))'
""",
}


def completion(arguments: argparse.Namespace) -> None:
    if arguments.shell != "words":
        print(_SCRIPTS[arguments.shell], end="")
        return
    *before, typed = arguments.paths or [""]
    for candidate in _candidates(arguments, before, typed):
        if candidate.startswith(typed):
            print(candidate)


def _candidates(arguments: argparse.Namespace, before: list[str], typed: str) -> Iterator[str]:
    verb = next((word for word in before if word in COMMANDS), None)
    if verb is None:
        yield from COMMANDS
        return
    actions = [] if "--" in before else command_parser(verb)._actions
    option = next((action for action in actions if before[-1] in action.option_strings and action.nargs != 0), None)
    if typed.startswith("-"):
        yield from (name for action in actions for name in action.option_strings if action.help != argparse.SUPPRESS)
    for action in [option] if option else (action for action in actions if not action.option_strings):
        yield from action.choices or ()
        if action.dest in ("interval", "words") and verb != "log":
            yield from _recent_intervals(arguments)


def _recent_intervals(arguments: argparse.Namespace) -> Iterator[str]:
    from observer.client.blocking import Client

    with suppress(ObserverError), Client(start=False) as client:
        yield from (summary.id[:SHORT_ID] for summary in client.log(options.workspace_of(arguments), limit=_RECENT))
