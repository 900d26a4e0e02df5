"""A read-only page on a workspace's intervals: served on loopback, or written as one file."""
