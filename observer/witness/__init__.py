"""A witness: it cosigns a log's checkpoint only if that extends the last one that it saw."""
