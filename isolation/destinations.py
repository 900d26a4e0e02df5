"""Which hosts a run may reach."""

import ipaddress
import re
from collections.abc import Sequence

from journal.errors import WrongCall

DEFAULT_PORTS = (443, 80)
LOOPBACK = ("localhost", "127.0.0.1")
_HOST = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)\.?)(?::(?P<port>[0-9]{1,5}))?"
)
# Addresses that carry an IPv4 address in their last 32 bits.
_TRANSLATED = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))


def parse_host(text: str) -> tuple[str, int | None]:
    """A name or an address in one spelling, and the port if it has one. Raises `ValueError`."""
    match = _HOST.fullmatch(text.lower()) if len(text) < 300 else None
    if not match or (match["port"] and not 0 < int(match["port"]) < 65536):
        raise ValueError(text)
    host = str(ipaddress.IPv6Address(match["v6"])) if match["v6"] else match["name"]
    return host, int(match["port"]) if match["port"] else None


def join_host(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def spell_out(setting: str) -> list[str]:
    """`HOST[:PORT]` as the `HOST:PORT`s that it stands for."""
    try:
        host, port = parse_host(setting.strip())
    except ValueError:
        raise WrongCall(f"'{setting}' is not a host: write example.com, *.example.com or example.com:8443") from None
    return [join_host(host, each) for each in ([port] if port else DEFAULT_PORTS)]


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(parsed, ipaddress.IPv6Address):
        translated = any(parsed in network for network in _TRANSLATED)
        parsed = (
            parsed.ipv4_mapped
            or parsed.sixtofour
            or (ipaddress.IPv4Address(parsed.packed[-4:]) if translated else parsed)
        )
    return parsed.is_global and not parsed.is_multicast


class Destinations:
    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed = {place for setting in allowed for place in spell_out(setting)}

    def names(self, host: str, port: int) -> bool:
        parts = host.split(".")
        wildcards = ("*." + ".".join(parts[start:]) for start in range(1, len(parts)))
        return any(join_host(candidate, port) in self._allowed for candidate in (host, *wildcards))

    def permits_address(self, address: str, port: int) -> bool:
        """Else whoever controls an allowed name could point it at this machine or its network."""
        return is_public(address) or join_host(address, port) in self._allowed
