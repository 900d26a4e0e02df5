"""The options of `mcp`."""

from argparse import ArgumentParser as Parser


def mcp(parser: Parser) -> None:
    pass
