"""The Python client: one protocol core, driven by a blocking socket or by trio."""
