"""Commands that are found by an entry point. Each is a module with `add_options(parser)` and `run(arguments)`."""

from argparse import Namespace
from typing import Any

from journal.errors import WrongCall


def load(verb: str) -> Any:
    from importlib.metadata import entry_points

    for entry in entry_points(group="observer.commands", name=verb):
        return entry.load()
    raise WrongCall(f"`observer {verb}` is not installed: install Observer again with pip")


def run(arguments: Namespace) -> int:
    status: int = load(arguments.verb).run(arguments)
    return status
