"""`observer note` and `observer hook`. Each imports only its own part, since the hook must start fast."""

from argparse import Namespace
from contextlib import suppress


def note(arguments: Namespace) -> None:
    from observer.cli.note_actions import carry_out

    carry_out(arguments)


def hook(arguments: Namespace) -> None:
    from observer.notes.hook import pass_on

    if arguments.json:
        from observer.cli.output import print_json

        print_json(pass_on())
        return
    # A harness acts on a hook's status and on both its streams, so not even a bug of ours may show.
    with suppress(Exception):
        pass_on()
