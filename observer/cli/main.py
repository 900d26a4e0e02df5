"""The entry point."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from journal.errors import Denied, ObserverError, WrongCall
from observer.cli import exits, output
from observer.cli.parser import parse

_OBJECTS_PER_COLLECTION = 100_000
_LEAVE_NOTHING_TO_DO = frozenset(("run", "write", "rm", "mv", "mkdir", "ln", "chmod", "hook", "note"))


def entry() -> int:
    """The installed command. Loading makes no garbage, and taking the interpreter apart takes time."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        status = main()
    finally:
        gc.freeze()
    if _LEAVE_NOTHING_TO_DO.intersection(sys.argv[1:2]):
        with suppress(OSError, AttributeError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    if None in (sys.stdin, sys.stdout, sys.stderr):
        # The next file to be opened would take the closed stream's place.
        print("observer: standard input, output or error is closed: redirect it to /dev/null", file=sys.stderr)
        return exits.REFUSED if sys.argv[1:2] == ["hook"] else exits.WRONG_CALL
    arguments = parse(sys.argv[1:] if argv is None else argv)
    module, function = arguments.handler.split(".")
    try:
        # Only the command that was asked for is imported.
        status: int | None = getattr(import_module(f"observer.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return exits.PIPE_CLOSED
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except ObserverError as error:
        return _fail(arguments, error)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        return _fail(arguments, WrongCall(f"{place}{error.strerror or error}"))
    return status or exits.YES


def _fail(arguments: Namespace, error: ObserverError) -> int:
    is_run = arguments.verb == "run"
    if arguments.json:
        details = {name: value for name, value in vars(error).items() if value is not None}
        output.print_json({"error": error.kind, "message": str(error), **details}, sys.stderr if is_run else sys.stdout)
    if not (arguments.json and is_run):
        output.say(f"observer: {'denied: ' if isinstance(error, Denied) else ''}{error}", sys.stderr)
    return exits.status_for(error, arguments.verb)
