"""The one workload that the probe runs, by its digest."""

from hashlib import sha256
from pathlib import Path

from journal.errors import Refused

WORKLOAD_SHA256 = "0da4078fede570ab608c5b558dc37ce03610efa4a8fdd1fec993db0813158b02"
# The name of each interval that it runs in, so that the broker's commitment holds the digest too.
WORKLOAD_NAME = f"probe-{WORKLOAD_SHA256}"


def pinned_source() -> str:
    """Python gets this very text as an argument, so nothing can change between the check and the run."""
    path = Path(__file__).with_name("workload.py")
    source = path.read_bytes()
    if (found := sha256(source).hexdigest()) != WORKLOAD_SHA256:
        raise Refused(f"{path} has the digest {found}, not the pinned {WORKLOAD_SHA256}: install Observer again")
    return source.decode()
