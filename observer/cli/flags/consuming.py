"""The options of the consumer's commands."""

from argparse import ArgumentParser as Parser
from argparse import Namespace

from observer.cli.flags.evidence import further_proof
from observer.cli.flags.launching import launch


def _store(parser: Parser) -> None:
    parser.add_argument("--store", required=True, metavar="S", help="an SQLite file, or postgresql://...")


def _take_a_command(parser: Parser) -> None:
    """argparse would read the words after `--` as more bundles, so they are set aside before it looks."""
    parse = parser.parse_known_args

    def parse_up_to_the_command(words: list[str], namespace: Namespace | None) -> tuple[Namespace, list[str]]:
        end = words.index("--") if "--" in words else len(words)
        arguments, unknown = parse(words[:end], namespace or Namespace())
        arguments.command = words[end + 1 :] if end < len(words) else None
        return arguments, unknown

    parser.parse_known_args = parse_up_to_the_command  # type: ignore[assignment,method-assign]
    parser.epilog = "A final `-- CMD...` runs once the admission is durable, and gives the exit status."


def admit(parser: Parser) -> None:
    add = parser.add_argument
    add("bundles", nargs="*", metavar="BUNDLE", help="or - for standard input; all are admitted, or none")
    _store(parser)
    add("--trust", metavar="FILE", help="from `observer trust`")
    add("--policy", metavar="FILE", help="what to accept, in TOML; stands in for a declaration")
    add("--git", metavar="BASE..HEAD", help="every difference between these commits must have been observed")
    add("--subfolder", metavar="P", help="where the workspace lies in the repository (default: at its top)")
    add("--pin", metavar="PIN", help="of an earlier admission, which the store must still hold")
    further_proof(parser)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--init", action="store_true", help="make the store, with the pins of --trust")
    instead("--status", action="store_true", help="tell whether these bundles or interval ids were admitted")
    instead("--list", action="store_true", help="list all admissions, oldest first")
    _take_a_command(parser)


def declare(parser: Parser) -> None:
    _store(parser)
    launch(parser)
