"""What a run may reach, from its settings and its profile."""

from collections.abc import Sequence

from broker.protocol.requests import MAX_FORWARDED
from isolation import destinations
from isolation.profiles import Profile
from journal.authority import Network
from journal.errors import WrongCall
from observer.runs.settings import Resolved, spelled_out

# Unassigned, and below the range from which the kernel picks ports.
PROXY_PORT = 28_128


def reachable(allowed: Sequence[str], forward: Sequence[int]) -> tuple[list[str], list[int]]:
    """Hosts for the proxy, and ports to forward. Programs take localhost past any proxy, so that needs a port too."""
    hosts = list(spelled_out(allowed))
    local = [int(port) for name, _, port in (place.rpartition(":") for place in hosts) if name in destinations.LOOPBACK]
    return hosts, sorted({*forward, *local})


def with_port(host: str) -> str:
    """A profile's hosts are reached by HTTPS, unless it says otherwise."""
    return host if ":" in host else f"{host}:443"


def network_of(
    resolved: Resolved, profile: Profile | None, variables: dict[str, str]
) -> tuple[Network, list[str], list[int]]:
    settings, most = resolved.settings, resolved.narrowing.allow_hosts
    if settings.network:
        return settings.network, [], []
    offered = [
        name
        for name in (profile.hosts_for(variables) if profile else ())
        if most is None or set(spelled_out([name])) & set(spelled_out(most))
    ]
    hosts, forward = reachable(
        [*(settings.allow_hosts or ()), *map(with_port, offered)],
        settings.forward or (),
    )
    if PROXY_PORT in forward or len(forward) > MAX_FORWARDED:
        raise WrongCall(f"at most {MAX_FORWARDED} ports can be forwarded, and {PROXY_PORT} is the proxy's")
    return "proxy" if hosts or forward else "none", hosts, forward


def proxy_variables(hosts: Sequence[str]) -> dict[str, str]:
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"}
    return (
        variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
        if hosts
        else {}
    )
