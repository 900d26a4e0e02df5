"""The options of `disclose`."""

from argparse import ArgumentParser as Parser


def disclose(parser: Parser) -> None:
    source = "an interval (default: the latest); a bundle, receipts or any JSON; or - for standard input"
    parser.add_argument("source", nargs="?", default="", metavar="INTERVAL|FILE", help=source)
    key = parser.add_mutually_exclusive_group(required=True)
    key.add_argument("--key", metavar="FILE", help="the forensic private key")
    key.add_argument("--new-key", metavar="FILE", help="make a key pair: the private FILE, and FILE.pub for the broker")
