"""The options of `disclose`."""

from argparse import ArgumentParser as Parser


def disclose(parser: Parser) -> None:
    pass
