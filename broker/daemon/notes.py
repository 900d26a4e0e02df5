"""Serving the requests about notes."""

from collections.abc import Sequence

from broker.daemon.connection import Connection
from broker.daemon.lane import Lane
from broker.daemon.registry import Registry
from broker.daemon.session import Handlers
from broker.protocol.replies import Summary


def on_the_main_socket(connection: Connection, registry: Registry) -> Handlers:
    return {}


def on_a_runs_socket(connection: Connection, parts: Sequence[tuple[Lane, Summary]]) -> Handlers:
    """Only for a peer that is in the run's sandbox."""
    return {}
