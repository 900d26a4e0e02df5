"""The broker's health and counters."""

import os
from typing import get_args

from broker.daemon.registry import Registry
from broker.protocol.replies import BrokerStatus
from journal.intervals import Status
from journal.records import GapReason, Outcome, Peer


def status_for(peer: Peer, registry: Registry, started: str, *, embedded: bool) -> BrokerStatus:
    """Everybody learns that there is a problem, and only those who may read a workspace learn which."""
    home, access = registry.home, registry.access
    counters, free = home.counters, home.disk.left()
    problems = [
        f"{chain.path}: {problem}" if access.may_read(peer, chain) else "another user's workspace has a problem"
        for chain, problem in registry.troubled().items()
    ]
    problems += ["the log's sync failed: check the disk, then restart the broker"] if home.log.has_failed_sync else []
    problems += registry.witnesses.problems()
    problems += (
        access.problems if access.is_operator(peer) else ["the configuration has a fault"][: len(access.problems)]
    )
    full = home.accounts_over_share() if free >= 0 else []
    problems += [
        f"{name} has used its share of the disk"
        for name in full
        if access.is_operator(peer) or name == f"uid-{peer.uid}"
    ]
    problems += [f"the disk that holds {home.path} is full"] if free < 0 else []
    return BrokerStatus(
        pid=os.getpid(),
        uid=home.uid,
        key=home.log.keys.signer.id,
        build=home.build,
        started=started,
        embedded=embedded,
        health="degraded" if problems else "ok",
        problems=list(dict.fromkeys(problems)),
        log_size=home.log.size,
        witnesses=registry.witnesses.status(),
        open_intervals=sum(1 for _ in registry.open_intervals()),
        connections=registry.allowances.connections,
        free_bytes=max(0, free),
        stored_bytes=counters.of("stored", ("bytes",))["bytes"],
        requests=counters.of("requests", get_args(Outcome)),
        gaps=counters.of("gaps", get_args(GapReason)),
        sealed=counters.of("sealed", get_args(Status)),
        closed_connections=counters.of("connections", ("served", "evicted", "refused")),
    )
