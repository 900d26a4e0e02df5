"""The options of `note`, `hook` and `stats`."""

import re
from argparse import ArgumentParser as Parser
from argparse import ArgumentTypeError
from typing import get_args

from broker.protocol.note_terms import GROUPING_LABELS, LABELS, Kind
from observer.cli import values


def _amount(text: str) -> float:
    if (
        not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", text := text.strip().lower(), re.ASCII)
        or len(text) > 200
    ):
        raise ArgumentTypeError(f"{text!r} is not a number such as 12, 0.25 or 1e9")
    return float(text)


def _candidates(text: str) -> tuple[float, float | None]:
    remaining, slash, initial = text.partition("/")
    return _amount(remaining), _amount(initial) if slash else None


def _written(text: str) -> tuple[str, str | None]:
    """Only a whole digest is split off, since a name can hold `=`."""
    match = re.fullmatch("(.+)=([0-9a-fA-F]{64})", text, re.DOTALL)
    return (match[1], match[2].lower()) if match else (text, None)


def _labels(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.lower().split(",")))
    if not set(names) <= set(GROUPING_LABELS):
        raise ArgumentTypeError(f"{text!r} is not a list out of {','.join(GROUPING_LABELS)}")
    return names


def note(parser: Parser) -> None:
    add = parser.add_argument
    add("word", nargs="?", default="", metavar="TEXT", help="kept in the clear; with --list or --delete, the INTERVAL")
    add("--interval", default="", help="id or prefix (default: the run's, else your open one, else the latest)")
    add("--kind", choices=get_args(Kind), help="default: tool-call with --tool, files with a claim, else remark")
    add("--record", dest="records", action="append", type=values.count, metavar="N", help="a record that it is about")
    add("--from", dest="source", metavar="FILE", help="read it as JSON, from standard input for -")

    add = parser.add_argument_group("who speaks").add_argument
    for label in LABELS:
        add(f"--{label}", help=f"default: OBSERVER_{label.upper()}")
    add("--budget", type=values.count, metavar="TOKENS", help="what the task may take")

    add = parser.add_argument_group("this step").add_argument
    add("--tool", metavar="NAME")
    add("--input", metavar="FILE", help="the tool's input, which is kept only concealed; - is standard input")
    add("--failed", action="store_true", default=None)
    add("--tokens", type=values.count, metavar="N")
    add("--seconds", type=_amount, metavar="N")
    add("--cost", type=_amount, metavar="N", help="in money, of one currency throughout")
    add("--space", type=_candidates, metavar="REMAINING[/INITIAL]", help="the candidates that the task still allows")
    add("--hypotheses", type=_candidates, metavar="REMAINING[/INITIAL]", help="those that the agent still considers")

    add = parser.add_argument_group("claims").add_argument
    add("--wrote", action="append", type=_written, metavar="PATH[=SHA256]", help="a folder stands for all in it")
    add("--removed", action="append", metavar="PATH")
    add("--complete", action="store_true", default=None, help="this note names all that the run has changed")
    add("--wrote-nothing", action="store_true", help="the run has changed nothing")

    host = parser.add_argument_group("on the host")
    action = host.add_mutually_exclusive_group().add_argument
    action("--list", action="store_true", help="print the notes of INTERVAL")
    action("--delete", action="store_true", help="delete the notes of INTERVAL")
    host.add_argument("--all", action="store_true", help="with --delete: those of every interval of the workspace")


def hook(parser: Parser) -> None:
    """It has none, since a harness takes the status of a mistyped one as an order to block."""
    parser.epilog = "It prints nothing and exits with 0, whatever happens. To try it by hand, --json tells what did."


def stats(parser: Parser) -> None:
    add = parser.add_argument
    add("--by", type=_labels, default=GROUPING_LABELS, metavar="LABELS", help=f"default: {','.join(GROUPING_LABELS)}")
    add("--agent", metavar="NAME", help="only intervals by this name")
    add("--since", type=values.time, metavar="TIME", help="such as 2h, '3 days ago', yesterday or 2027-01-31")
