"""Boundary probes. The command finds them by an entry point, so nothing imports this package."""
