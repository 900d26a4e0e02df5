"""The consumer: declarations, policies, and admitting an interval at most once."""
