"""The broker's status in Prometheus's text form."""

from collections.abc import Iterator
from datetime import datetime

from broker.protocol.replies import BrokerStatus


def _quoted(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def prometheus_lines(status: BrokerStatus) -> Iterator[str]:
    started = datetime.fromisoformat(status.started).timestamp()
    metrics: tuple[tuple[str, str, float | dict[str, int], str], ...] = (
        ("healthy", "Whether the broker reports no problem.", int(status.health == "ok"), ""),
        ("start_time_seconds", "When the broker started.", started, ""),
        ("key_info", "The id of the key that signs.", {status.key: 1}, "key"),
        ("log_size", "Leaves in the log.", status.log_size, ""),
        (
            "witnessed_size",
            "Leaves that each witness has cosigned.",
            {w.name: w.size for w in status.witnesses},
            "witness",
        ),
        ("open_intervals", "Intervals that are open.", status.open_intervals, ""),
        ("connections", "Connections that are open.", status.connections, ""),
        ("free_bytes", "Room on the state folder's disk, beside the reserve.", status.free_bytes, ""),
        ("stored_bytes_total", "Bytes added to journals and contents.", status.stored_bytes, ""),
        ("requests_total", "Recorded requests.", status.requests, "outcome"),
        ("gaps_total", "Recorded gaps.", status.gaps, "reason"),
        ("sealed_total", "Sealed intervals.", status.sealed, "status"),
        ("closed_connections_total", "Connections that have ended.", status.closed_connections, "outcome"),
    )
    for name, meaning, value, label in metrics:
        yield f"# HELP observer_{name} {meaning}\n"
        yield f"# TYPE observer_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        if isinstance(value, dict):
            yield from (f'observer_{name}{{{label}="{_quoted(kind)}"}} {count}\n' for kind, count in value.items())
        else:
            yield f"observer_{name} {value}\n"
