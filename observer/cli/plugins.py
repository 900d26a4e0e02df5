"""Commands that are found by an entry point. Each is a module with `add_options(parser)` and `run(arguments)`.

That of `probe` also has `appraise(verified, lines, trust)`, which judges the report in a probe's bundle.
"""

from argparse import Namespace
from typing import Any, NamedTuple

from journal.errors import WrongCall

# The name of the interval that holds a probe's report.
PROBE_INTERVAL = "observer-probe"


class Appraisal(NamedTuple):
    verdict: str
    status: int
    # The same result for --json, and for a person.
    facts: dict[str, object]
    lines: list[str]


def load(verb: str) -> Any:
    from importlib.metadata import entry_points

    for entry in entry_points(group="observer.commands", name=verb):
        return entry.load()
    raise WrongCall(f"`observer {verb}` is not installed: install Observer again with pip")


def run(arguments: Namespace) -> int:
    status: int = load(arguments.verb).run(arguments)
    return status
