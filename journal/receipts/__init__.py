"""Agent Receipts: writing chains from sealed intervals, and verifying anyone's."""
