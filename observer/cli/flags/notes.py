"""The options of `note`, `hook` and `stats`."""

from argparse import ArgumentParser as Parser


def note(parser: Parser) -> None:
    pass


def hook(parser: Parser) -> None:
    pass


def stats(parser: Parser) -> None:
    pass
