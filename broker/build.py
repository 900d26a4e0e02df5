"""Which code the broker runs."""

from hashlib import sha256
from pathlib import Path

import broker
import isolation
import journal
from journal.canonical import digest, encode


def build_digest() -> str:
    """Of the source of the packages that the broker runs."""
    sources = []
    for package in (broker, isolation, journal):
        top = Path(package.__path__[0])
        sources += [(str(f.relative_to(top.parent)), sha256(f.read_bytes()).hexdigest()) for f in top.rglob("*.py")]
    return digest("build", encode(sorted(sources)))
