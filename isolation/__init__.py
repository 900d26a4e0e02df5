"""The sandbox: how it is built, started and inspected."""
