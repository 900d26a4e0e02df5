"""What Observer calls things in its receipts. Each name follows from the journal, so every export gives the same."""

from journal.canonical import digest

PREFIX = "urn:observer:"
DELEGATE, GAP = "observer.agent.delegate", "observer.interval.gap"


def issuer_id(actor: str) -> str:
    return PREFIX + actor


def method_of(issuer: str) -> str:
    """The format wants one that outlasts a rotation of the key."""
    return f"{issuer}#broker"


def chain_id(first_interval: str) -> str:
    return f"{PREFIX}chain:{first_interval}"


def uuid_of(source: str, number: int = 0) -> str:
    """A UUID of version 8 for one of the receipts of the record, commitment or seal whose hash is `source`."""
    h = digest("receipt", f"{source} {number}".encode())
    return f"{h[:8]}-{h[8:12]}-8{h[13:16]}-8{h[17:20]}-{h[20:32]}"


def receipt_id(uuid: str) -> str:
    return f"urn:receipt:{uuid}"
