"""The `observer` command."""
