"""Where evidence rests on disk."""
