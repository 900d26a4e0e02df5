"""The side that touches a workspace: it scans, watches and applies, and never sees the key."""
