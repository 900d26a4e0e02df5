"""The labels that whoever starts an agent can give to all its notes."""

import os

from broker.protocol.note_terms import LABELS
from observer.client.places import spelled


def from_environment() -> dict[str, str]:
    return {label: spelled(value) for label in LABELS if (value := os.environ.get(f"OBSERVER_{label.upper()}"))}
