"""The side that holds the key: it decides, records and signs, and never opens a path in a workspace."""
