"""The options of `graph`."""

from argparse import ArgumentParser as Parser


def graph(parser: Parser) -> None:
    pass
